file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(test-simulation ${sources})
target_include_directories(test-simulation PRIVATE .)
target_compile_options(test-simulation PRIVATE -Wno-unused-parameter)
target_link_libraries(test-simulation PRIVATE mu_coordinator mu_worker mu_testing gRPC::core
  OpenSSL::Crypto)
add_dependencies(test-simulation muster-member)

# The linker puts each STAND_IN(type, name, ...) in the place of `name`.
foreach(source ${sources})
  file(READ ${source} text)
  string(REGEX MATCHALL "\nSTAND_IN\\([^,]+,[ \n]+[a-z0-9_]+" heads "${text}")
  list(TRANSFORM heads REPLACE ".*[ \n]" "LINKER:--wrap=")
  target_link_options(test-simulation PRIVATE ${heads})
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})

if(MUSTER_SANITIZE MATCHES address)
  add_test(NAME simulation COMMAND test-simulation --first 1000 --seeds 100)
elseif(NOT MUSTER_SANITIZE)
  add_test(NAME simulation COMMAND test-simulation --seeds 1000)
  set_tests_properties(simulation PROPERTIES COST 30) # so that it starts first
endif()
