set(services ${PROJECT_BINARY_DIR}/generated/services.c)
set_source_files_properties(${services} PROPERTIES GENERATED ON)

add_library(mu_rpc STATIC
  accept.c agenda.c call.c channel.c collective.c control.c core.c dial.c driver.c engine.c exec.c
  federated.c flower.c handover.c health.c json.c lane.c linger.c outbox.c parcel.c payload.c
  protocol.c proxy.c reflection.c request.c runner.c served_call.c server.c shortcut.c tab.c
  watcher.c weights.c ${services})
target_link_libraries(mu_rpc PUBLIC mu_tensor mu_trust PkgConfig::JANSSON
  PRIVATE gRPC::core PkgConfig::XXHASH ${CMAKE_DL_LIBS})
