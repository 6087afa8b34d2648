add_library(mu_weights STATIC library.c)
target_link_libraries(mu_weights PUBLIC mu_rpc)
