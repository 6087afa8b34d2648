# Each NAME_fuzz.c is a program. Only the fuzz preset builds them, and in the others they are listed
# for clang-tidy.
file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzz.c)
file(GLOB support CONFIGURE_DEPENDS support/*.c daemons/*.c)

add_library(mu_fuzzing STATIC EXCLUDE_FROM_ALL ${support})
target_include_directories(mu_fuzzing PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(mu_fuzzing PUBLIC mu_coordinator mu_worker PkgConfig::JANSSON gRPC::core)

if(NOT MUSTER_FUZZ)
  add_library(mu_fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
  target_link_libraries(mu_fuzzers PRIVATE mu_fuzzing)
  return()
endif()

# No input decides what the kernels' loops do, and the fuzzers' own branches would only mislead.
target_compile_options(mu_kernels PRIVATE -fno-sanitize=all)
target_compile_options(mu_messages PRIVATE -fno-sanitize=all)
target_compile_options(mu_fuzzing PRIVATE -fno-sanitize=fuzzer-no-link)

add_custom_target(fuzzers)
foreach(source ${fuzzers})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -fno-sanitize=fuzzer-no-link)
  target_link_libraries(${name} PRIVATE mu_fuzzing)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(fuzzers ${name})
endforeach()

# The CLI has no library.
add_library(mu_archive OBJECT ${PROJECT_SOURCE_DIR}/client/cli/backup/archive.c)
target_link_libraries(mu_archive PRIVATE mu_tensor)
target_link_libraries(checkpoints_fuzz PRIVATE mu_archive)

# Nor has muster-member.
set(member ${PROJECT_SOURCE_DIR}/worker/tasks/member)
add_library(mu_unpack OBJECT ${member}/channel.c ${member}/unpack.c)
target_link_libraries(mu_unpack PRIVATE mu_client)
target_link_libraries(shipments_fuzz PRIVATE mu_unpack)

# daemons/fence.h explains these two.
target_link_options(rpc_fuzz PRIVATE LINKER:--wrap=mu_address_parse,--wrap=posix_spawn)
file(GENERATE OUTPUT muster-member CONTENT ""
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_EXECUTE WORLD_EXECUTE)
