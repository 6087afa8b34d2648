add_library(mu_tensor STATIC
  blocks.c catalog.c checkpoint.c checksum.c config.c dtype.c expert_map.c family.c fingerprint.c
  finite.c gguf.c gguf_map.c gguf_names.c gradient.c hub.c json.c layout.c locate.c npy.c op.c
  piece.c quantize.c roots.c safetensors.c safetensors_writer.c search.c shard.c tensor_file.c
  weight_files.c)
target_link_libraries(mu_tensor PUBLIC mu_base PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH)

# Replicas on different CPUs must quantise alike, and -O2 does not vectorise the loops.
set_source_files_properties(quantize.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-O3")
