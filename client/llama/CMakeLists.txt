# The plugin needs only ggml's headers: the program that loads it supplies the functions.
set(ggml ${MUSTER_LLAMA_SOURCE}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "MUSTER_LLAMA_SOURCE, ${MUSTER_LLAMA_SOURCE}, is not a llama.cpp source tree")
endif()

# Both as ggml works them out for itself.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
file(STRINGS ${ggml}/CMakeLists.txt numbers REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM numbers REPLACE "[^0-9]" "")
list(JOIN numbers "." version)
execute_process(COMMAND git rev-parse --short HEAD WORKING_DIRECTORY ${ggml}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()

add_library(ggml-muster MODULE buffer.c pattern.c plugin.c remote.c)
target_include_directories(ggml-muster SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_compile_definitions(ggml-muster PRIVATE MU_GGML_VERSION="${version}" MU_GGML_COMMIT="${commit}")
target_link_libraries(ggml-muster PRIVATE mu_client)
# gRPC's threads may outlast ggml's dlclose.
target_link_options(ggml-muster PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(ggml-muster PROPERTIES
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY})
