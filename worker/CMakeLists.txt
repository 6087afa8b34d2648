add_library(mu_worker STATIC
  enrolment.c session.c site.c worker.c collectives/reducer.c
  experts/cache.c experts/executor.c experts/fetcher.c experts/inspector.c experts/job.c
  experts/loader.c experts/queue.c experts/shelf.c experts/speed.c experts/supply.c experts/turn.c
  tasks/environment.c tasks/keeper.c tasks/offer.c tasks/spout.c tasks/ward.c tasks/warden.c)
target_link_libraries(mu_worker PUBLIC mu_client mu_collectives mu_daemon mu_weights)

add_executable(muster-worker main.c)
target_link_libraries(muster-worker PRIVATE mu_worker)

# There is one for each member, so it takes only what it uses from the libraries, and no gRPC.
add_executable(muster-member
  tasks/member/become.c tasks/member/channel.c tasks/member/descendants.c tasks/member/library.c
  tasks/member/main.c tasks/member/unpack.c)
target_link_libraries(muster-member PRIVATE mu_client ${CMAKE_DL_LIBS})
add_dependencies(muster-worker muster-member)
