add_library(mu_tensor STATIC dtype.c)
target_link_libraries(mu_tensor PUBLIC mu_base PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH)
