add_library(mu_worker STATIC
  enrolment.c session.c worker.c collectives/reducer.c
  experts/cache.c experts/executor.c experts/fetcher.c experts/inspector.c experts/job.c
  experts/loader.c experts/queue.c experts/shelf.c experts/speed.c experts/supply.c experts/turn.c)
target_link_libraries(mu_worker PUBLIC mu_client mu_collectives mu_weights)

add_executable(muster-worker main.c)
target_link_libraries(muster-worker PRIVATE mu_worker)
