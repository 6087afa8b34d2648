# The kernels and their unit tests alone, for instruction sets that this machine lacks: built for
# arm64 to run under qemu-user, or for x86-64 with SIMDe in place of AVX-512. It needs no library.
cmake_minimum_required(VERSION 3.25)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
project(muster_foreign VERSION 0 LANGUAGES C)
include(${root}/cmake/Compiler.cmake)
find_package(Threads REQUIRED)
enable_testing()

add_subdirectory(${root}/common/base base)
add_library(mu_tensor STATIC
  ${root}/common/tensor/blocks.c ${root}/common/tensor/dtype.c ${root}/common/tensor/op.c)
target_link_libraries(mu_tensor PUBLIC mu_base)
if(NOT CMAKE_CROSSCOMPILING)
  set(MUSTER_AVX512_EMULATION -I${CMAKE_CURRENT_SOURCE_DIR}/simde -Wno-psabi)
endif()
add_subdirectory(${root}/common/kernels kernels)

add_library(mu_testing STATIC ${root}/tests/unit/support/testing.c
  ${root}/tests/unit/kernels/exact.c ${root}/tests/unit/kernels/trial.c)
target_include_directories(mu_testing PUBLIC ${root}/tests/unit cmocka)
target_link_libraries(mu_testing PUBLIC mu_kernels)

# EXPECTED_ISA is the best set that the test must find.
function(add_foreign_test name isa)
  add_test(NAME ${name}-${isa} COMMAND ${ARGN} $<TARGET_FILE:${name}>)
  set_tests_properties(${name}-${isa} PROPERTIES ENVIRONMENT EXPECTED_ISA=${isa})
endfunction()

foreach(name compute_test kernels_test quantized_test reduce_test update_test)
  add_executable(${name} ${root}/tests/unit/kernels/${name}.c)
  target_link_libraries(${name} PRIVATE mu_testing)
  if(NOT CMAKE_CROSSCOMPILING)
    add_foreign_test(${name} avx512)
    continue()
  endif()
  target_link_options(${name} PRIVATE -static)
  # A Raspberry Pi 4's CPU, on which an instruction that it lacks is fatal, and a Pi 5's.
  add_foreign_test(${name} neon qemu-aarch64 -cpu cortex-a72)
  if(name MATCHES "kernels|quantized")
    add_foreign_test(${name} neon-dotprod qemu-aarch64 -cpu cortex-a76)
  endif()
endforeach()
