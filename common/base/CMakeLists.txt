add_library(mu_base STATIC
  address.c blob.c buffer.c clock.c file.c index.c log.c machine.c memory.c options.c path.c
  process.c reader.c ring.c sized.c stats.c status.c strings.c text.c thread.c)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH common)
cmake_path(GET common PARENT_PATH root)
target_include_directories(mu_base PUBLIC ${root} ${common} ${common}/include)
target_compile_definitions(mu_base PUBLIC MU_VERSION="${PROJECT_VERSION}")
target_link_libraries(mu_base PUBLIC Threads::Threads m)
