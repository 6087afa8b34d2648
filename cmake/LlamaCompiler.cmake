# Included in the build of llama.cpp's ggml.
#
# GCC 12 takes _tile_loadconfig to read 8 bytes and drops the stores to the other 56, so that the
# first AMX instruction is an illegal one.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  cmake_language(DEFER CALL set_source_files_properties src/ggml-cpu/amx/mmq.cpp DIRECTORY src
                 PROPERTIES COMPILE_OPTIONS "-fno-tree-dse;-fno-dse")
endif()
