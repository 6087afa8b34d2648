add_library(mu_worker STATIC
  enrolment.c session.c worker.c collectives/reducer.c
  experts/executor.c experts/loader.c experts/shelf.c)
target_link_libraries(mu_worker PUBLIC mu_client mu_collectives)

add_executable(muster-worker main.c)
target_link_libraries(muster-worker PRIVATE mu_worker)
