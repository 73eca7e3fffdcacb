# Three nodes on one machine, for development. Nobody is asked who they are, so the ports are published on
# loopback only. See docs/operations.md.
name: keelmq

x-image: &image
  image: keelmq
  build: {context: .., dockerfile: packaging/Dockerfile}

x-node: &node
  <<: *image
  restart: on-failure
  stop_grace_period: 30s

x-settings: &settings
  KEELMQ_ALLOW_ANONYMOUS: "true"
  KEELMQ_MEMORY: 256MiB
  KEELMQ_PEER_LISTEN: 0.0.0.0:9094
  KEELMQ_JOIN: node1:9094,node2:9094,node3:9094

services:
  # Only `docker compose run` starts it. Run at each start, it would found a second cluster on a new volume.
  init:
    <<: *image
    profiles: [init]
    command: [cluster, init, --data-dir, /var/lib/keelmq]
    volumes: ["node1:/var/lib/keelmq"]

  node1:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_PEER_ADVERTISE: node1:9094
      KEELMQ_LISTEN: 0.0.0.0:9092,0.0.0.0:9093
      KEELMQ_ADVERTISE: node1:9092,127.0.0.1:19092
    ports: ["127.0.0.1:19092:9093"]
    volumes: ["node1:/var/lib/keelmq"]

  node2:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_PEER_ADVERTISE: node2:9094
      KEELMQ_LISTEN: 0.0.0.0:9092,0.0.0.0:9093
      KEELMQ_ADVERTISE: node2:9092,127.0.0.1:29092
    ports: ["127.0.0.1:29092:9093"]
    volumes: ["node2:/var/lib/keelmq"]

  node3:
    <<: *node
    environment:
      <<: *settings
      KEELMQ_PEER_ADVERTISE: node3:9094
      KEELMQ_LISTEN: 0.0.0.0:9092,0.0.0.0:9093
      KEELMQ_ADVERTISE: node3:9092,127.0.0.1:39092
    ports: ["127.0.0.1:39092:9093"]
    volumes: ["node3:/var/lib/keelmq"]

volumes:
  node1:
  node2:
  node3:
