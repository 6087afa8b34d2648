add_executable(test-c-client c_client.c)
target_link_libraries(test-c-client PRIVATE mu_client)
add_executable(test-c-rank c_rank.c)
target_link_libraries(test-c-rank PRIVATE mu_client)
