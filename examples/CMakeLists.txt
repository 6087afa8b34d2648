add_executable(example-exec exec.c)
target_link_libraries(example-exec PRIVATE mu_client)
