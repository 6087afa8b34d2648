add_library(mu_client STATIC
  attempts.c choice.c cluster.c connection.c exec.c exec_rules.c link.c manifest_message.c model.c
  peer.c router.c routes.c split.c
  collectives/calls.c collectives/communicator.c collectives/feed.c collectives/jobs.c
  collectives/contribution.c
  groups/calls.c groups/echo.c groups/group.c groups/line.c groups/mailbox.c groups/program.c
  groups/reservation.c groups/resources.c groups/ship.c groups/terms.c
  messaging/active.c messaging/backlog.c messaging/beacon.c messaging/cancel.c messaging/dialler.c
  messaging/endpoint.c messaging/helm.c messaging/inflow.c messaging/listener.c messaging/matcher.c
  messaging/messenger.c messaging/outflow.c messaging/passport.c messaging/progress.c
  messaging/submit.c messaging/transfer.c messaging/wire.c
  training/compressor.c training/layout_message.c training/liaison.c training/pull.c
  training/push.c training/replica.c training/report.c training/round_config.c training/selection.c
  training/tether.c training/trainer.c)
target_include_directories(mu_client PUBLIC include)
target_link_libraries(mu_client PUBLIC mu_rpc)
set_target_properties(mu_client PROPERTIES OUTPUT_NAME muster)

# -O2 does not vectorise the sums.
set_source_files_properties(split.c training/compressor.c training/replica.c
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)

add_executable(muster
  cli/checkpoint.c cli/child.c cli/command.c cli/dev.c cli/groups_show.c cli/job.c cli/local.c
  cli/login.c cli/main.c cli/member.c cli/progress.c cli/run.c cli/sentry.c cli/status.c cli/table.c
  cli/token.c cli/worker.c cli/xgboost.c
  cli/backup/archive.c cli/backup/backup.c cli/backup/place.c cli/backup/restore.c
  cli/bench/bench.c cli/bench/exec.c cli/bench/kernels.c cli/bench/layers.c cli/bench/limits.c
  cli/doctor/doctor.c cli/doctor/findings.c cli/doctor/probes.c cli/doctor/symptoms.c
  cli/llama/llama.c cli/llama/provide.c cli/llama/view.c
  cli/model/inspect.c cli/model/model.c cli/model/show.c cli/model/strip.c
  cli/train/create.c cli/train/settings.c cli/train/show.c cli/train/status.c cli/train/train.c
  cli/train/upload.c)
target_link_libraries(muster PRIVATE mu_client mu_kernels SQLite::SQLite3)

if(MUSTER_LLAMA_SOURCE)
  add_subdirectory(llama)
endif()
