add_executable(test-c-site site.c jobs.c)
target_link_libraries(test-c-site PRIVATE mu_client)
add_dependencies(test-c-site test-functions)
