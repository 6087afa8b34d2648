add_library(mu_collectives STATIC call_shape.c host.c job.c round.c session.c)
target_link_libraries(mu_collectives PUBLIC mu_kernels mu_rpc PRIVATE PkgConfig::XXHASH)
