add_library(mu_tensor STATIC
  catalog.c checkpoint.c config.c dtype.c expert_map.c family.c fingerprint.c hub.c json.c
  finite.c gradient.c layout.c locate.c npy.c op.c piece.c roots.c safetensors.c search.c shard.c weight_files.c)
target_link_libraries(mu_tensor PUBLIC mu_base PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH)
