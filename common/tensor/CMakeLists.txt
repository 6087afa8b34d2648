add_library(mu_tensor STATIC
  catalog.c checkpoint.c checksum.c config.c dtype.c expert_map.c family.c fingerprint.c finite.c
  gradient.c hub.c json.c layout.c locate.c npy.c op.c piece.c roots.c safetensors.c
  safetensors_writer.c search.c shard.c tensor_file.c weight_files.c)
target_link_libraries(mu_tensor PUBLIC mu_base PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH)
