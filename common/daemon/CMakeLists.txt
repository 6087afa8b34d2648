add_library(mu_daemon STATIC caretaker.c http.c metrics.c)
target_link_libraries(mu_daemon PUBLIC mu_rpc PRIVATE PkgConfig::MICROHTTPD)
