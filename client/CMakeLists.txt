add_library(mu_client STATIC
  client.c connection.c exec_rules.c link.c manifest_message.c router.c routes.c split.c)
target_include_directories(mu_client PUBLIC include)
target_link_libraries(mu_client PUBLIC mu_rpc)
set_target_properties(mu_client PROPERTIES OUTPUT_NAME muster)

# -O2 does not vectorise the sums.
set_source_files_properties(split.c PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
