cmake_minimum_required(VERSION 3.25)
project(muster VERSION 0.1.0 LANGUAGES C)

option(MUSTER_BUILD_TESTS "Build the C tests and the benchmarks" ON)
set(MUSTER_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(common/base)
foreach(folder common/tensor common/kernels proto common/trust common/rpc client coordinator worker)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(MUSTER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
