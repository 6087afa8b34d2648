add_executable(test-c-client c_client.c)
target_link_libraries(test-c-client PRIVATE mu_client)
