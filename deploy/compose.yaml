# docs/compose.md explains this.
name: muster

x-daemon: &daemon
  image: ${MUSTER_IMAGE:-muster:0.1.0}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped

services:
  coordinator:
    <<: *daemon
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: ${MUSTER_TARGET:-runtime}
    command: [muster-coordinator]
    environment:
      MUSTER_SAN: coordinator
      MUSTER_JOIN_FILE: /join/token
      MUSTER_HTTP: 0.0.0.0:7180
    ports:
      - ${MUSTER_PUBLISH:-127.0.0.1}:7100:7100
      - 127.0.0.1:7180:7180
    volumes:
      - state:/var/lib/muster
      - join:/join
      - ${MUSTER_MODELS:-models}:/models:ro
    stop_grace_period: 2m

  worker:
    <<: *daemon
    pull_policy: never  # the coordinator's service builds or pulls it
    command: [muster-worker]
    environment:
      MUSTER_JOIN: /join/token
      MUSTER_COORDINATOR: coordinator:7100
      MUSTER_MEMORY: ${MUSTER_MEMORY:-}
      MUSTER_ALLOW_RUN: ${MUSTER_ALLOW_RUN:-false}
    volumes:
      - /var/lib/muster  # each has its own, for its key and its cache
      - join:/join:ro
      - ${MUSTER_MODELS:-models}:/models:ro
    depends_on:
      coordinator:
        condition: service_healthy
    deploy:
      replicas: 2
    stop_grace_period: 30s

volumes:
  state:
  join:
  models:
