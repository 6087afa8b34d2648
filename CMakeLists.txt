cmake_minimum_required(VERSION 3.25)
project(muster VERSION 0.1.0 LANGUAGES C)

option(MUSTER_BUILD_TESTS "Build the C tests and the benchmarks" ON)
set(MUSTER_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(proto)
add_subdirectory(common/base)
add_subdirectory(common/tensor)
add_subdirectory(common/trust)
add_subdirectory(common/kernels)
add_subdirectory(common/rpc)
add_subdirectory(client)
add_subdirectory(coordinator)
add_subdirectory(worker)

if(MUSTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
