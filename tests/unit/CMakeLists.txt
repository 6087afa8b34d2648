pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(mu_testing STATIC support/testing.c)
target_include_directories(mu_testing PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(mu_testing PUBLIC mu_base PkgConfig::CMOCKA)
add_library(mu_testing_realm STATIC support/realm.c)
target_link_libraries(mu_testing_realm PUBLIC mu_testing mu_trust)

# Each FOLDER/NAME_test.c is a program and a CTest test, FOLDER_NAME_test. The folder's other C
# files are helpers that its tests share.
function(muster_unit_tests folder)
  file(GLOB tests CONFIGURE_DEPENDS ${folder}/*_test.c)
  file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
  foreach(source ${tests})
    cmake_path(GET source STEM name)
    set(test ${folder}_${name})
    add_executable(${test} ${source} ${helpers})
    target_link_libraries(${test} PRIVATE mu_testing ${ARGN})
    set_target_properties(${test} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${test} COMMAND ${test})
  endforeach()
endfunction()

muster_unit_tests(base mu_base)
muster_unit_tests(tensor mu_tensor)
muster_unit_tests(kernels mu_kernels)
muster_unit_tests(trust mu_testing_realm)
muster_unit_tests(rpc mu_rpc mu_testing_realm gRPC::core)
target_link_libraries(rpc_proxy_test PRIVATE PkgConfig::JANSSON)
target_compile_definitions(rpc_proxy_test PRIVATE
  PROXY_CASES="${CMAKE_CURRENT_SOURCE_DIR}/rpc/proxy_cases.json")
muster_unit_tests(client mu_client)
muster_unit_tests(coordinator mu_coordinator SQLite::SQLite3)
