add_executable(bench-round-trip round_trip.c tls_echo.c)
target_link_libraries(bench-round-trip PRIVATE mu_client OpenSSL::SSL)
add_executable(bench-allreduce allreduce.c tls_echo.c)
target_link_libraries(bench-allreduce PRIVATE mu_client OpenSSL::SSL)
