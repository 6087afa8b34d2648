add_executable(example-exec exec.c)
target_link_libraries(example-exec PRIVATE mu_client)
add_executable(example-allreduce allreduce.c)
target_link_libraries(example-allreduce PRIVATE mu_client)
