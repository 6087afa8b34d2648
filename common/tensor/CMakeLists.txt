add_library(mu_tensor STATIC
  blocks.c catalog.c checkpoint.c checksum.c config.c decode.c dtype.c expert_map.c family.c
  fingerprint.c finite.c gguf.c gguf_map.c gguf_names.c gguf_writer.c gradient.c grid.c hub.c
  json.c layout.c locate.c npy.c op.c parts.c piece.c quantize.c roots.c safetensors.c
  safetensors_map.c safetensors_writer.c search.c shape.c shard.c strip.c tensor_file.c
  weight_files.c)
target_link_libraries(mu_tensor PUBLIC mu_base PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH)

# -O2 neither unrolls nor vectorises these, and replicas on different CPUs must quantise alike.
set_source_files_properties(blocks.c decode.c quantize.c
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-O3")
