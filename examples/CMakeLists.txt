add_executable(example-exec exec.c)
target_link_libraries(example-exec PRIVATE mu_client)
add_executable(example-allreduce allreduce.c)
target_link_libraries(example-allreduce PRIVATE mu_client)
add_executable(example-pipeline pipeline.c)
target_link_libraries(example-pipeline PRIVATE mu_client)

find_package(ZLIB REQUIRED)
add_executable(example-fashion
  fashion/dataset.c fashion/host.c fashion/main.c fashion/mlp.c fashion/trainer.c)
target_link_libraries(example-fashion PRIVATE mu_coordinator ZLIB::ZLIB)
set_source_files_properties(fashion/mlp.c PROPERTIES COMPILE_OPTIONS -O3)
