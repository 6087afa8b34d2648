set(page watch/page/index.html watch/page/page.css watch/page/page.js)
set(page_header ${PROJECT_BINARY_DIR}/generated/page_files.h)
add_custom_command(
  OUTPUT ${page_header}
  COMMAND ${CMAKE_COMMAND} -DOUT=${page_header} "-DFILES=${page}" -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${page} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  VERBATIM)

add_library(mu_coordinator STATIC
  coordinator.c options.c serving.c tokens.c upkeep.c
  collectives/collective_service.c collectives/directory.c collectives/errands.c
  collectives/job_service.c collectives/jobs.c collectives/terms.c
  compat/flower.c compat/flower_arrays.c compat/flower_offer.c compat/xgboost.c
  experts/couriers.c experts/draft.c experts/drains.c experts/exec_service.c experts/extras.c
  experts/heat.c experts/ledger.c experts/leveling.c experts/model_service.c experts/placement.c
  experts/planner.c experts/portrait.c experts/registry.c experts/reliance.c experts/sources.c
  experts/steward.c experts/survey.c
  groups/describe.c groups/group.c groups/group_service.c groups/groups.c groups/launch.c
  groups/member.c groups/order.c groups/pool.c groups/reservations.c groups/shortfall.c
  members/access_service.c members/crier.c members/issuer.c members/membership_service.c
  members/presence.c members/roster.c
  store/database.c store/store.c
  training/assign.c training/batches.c training/config.c training/control.c training/course.c
  training/crew.c training/delivery.c training/describe.c training/evaluation.c training/events.c
  training/founding.c training/keeper.c training/record.c training/run.c training/run_service.c
  training/runs.c training/seat.c training/settings.c training/settle.c training/state.c
  training/tally.c training/trainer_service.c
  training/mean_buffers.c training/mean_parameters.c training/optimizer.c training/push.c
  training/step.c
  training/checkpoint_import.c training/checkpoint_manifest.c training/checkpoint_read.c
  training/checkpoint_shelf.c training/checkpoint_tensors.c training/checkpoint_write.c
  training/layout_json.c training/stretch.c
  watch/metrics.c watch/site.c watch/status.c ${page_header}
)
set_property(SOURCE training/mean_buffers.c training/mean_parameters.c
  PROPERTY COMPILE_OPTIONS -ffp-contract=off)
target_include_directories(mu_coordinator PUBLIC include)
target_link_libraries(mu_coordinator PUBLIC mu_client mu_collectives mu_daemon mu_weights
  PRIVATE SQLite::SQLite3)
set_target_properties(mu_coordinator PROPERTIES OUTPUT_NAME muster-coordinator)

add_executable(muster-coordinator main.c)
target_link_libraries(muster-coordinator PRIVATE mu_coordinator)
