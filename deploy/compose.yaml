# An HA group of three instances on one machine: docker compose -f deploy/compose.yaml up --wait
# docs/kubernetes.md says how to reach it.
name: parleymq

x-instance: &instance
  image: parleymq:compose
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 1m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  networks: [default, election]
  depends_on:
    etcd: {condition: service_started}
    secrets: {condition: service_completed_successfully}
  environment:
    PARLEYMQ_PORT: "5672"
    PARLEYMQ_HTTP_PORT: "15672"
    PARLEYMQ_HA_GROUP: parleymq
    PARLEYMQ_ETCD: http://etcd:2379
    PARLEYMQ_HA_SECRET_FILE: /etc/parleymq/ha-secret
    PARLEYMQ_ADMIN_PASSWORD_FILE: /etc/parleymq/admin-password
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://localhost:15672/health/in-sync")
    interval: 5s
    start_period: 10m

services:
  a:
    <<: *instance
    command: [serve, --ha-advertise, "a:5672", --http-host, a]
    ports: ["127.0.0.1:5681:5672", "127.0.0.1:15681:15672"]
    volumes: ["data-a:/var/lib/parleymq", "secrets:/etc/parleymq:ro"]
  b:
    <<: *instance
    command: [serve, --ha-advertise, "b:5672", --http-host, b]
    ports: ["127.0.0.1:5682:5672", "127.0.0.1:15682:15672"]
    volumes: ["data-b:/var/lib/parleymq", "secrets:/etc/parleymq:ro"]
  c:
    <<: *instance
    command: [serve, --ha-advertise, "c:5672", --http-host, c]
    ports: ["127.0.0.1:5683:5672", "127.0.0.1:15683:15672"]
    volumes: ["data-c:/var/lib/parleymq", "secrets:/etc/parleymq:ro"]

  # This builds the image, and makes random secrets at the first start.
  secrets:
    image: parleymq:compose
    pull_policy: build
    build: {context: .., dockerfile: deploy/Dockerfile}
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        for file in /etc/parleymq/admin-password /etc/parleymq/ha-secret; do
          [ -s $$file ] || python3 -c "import secrets; print(secrets.token_hex(16))" > $$file
        done
    volumes: ["secrets:/etc/parleymq"]

  # Whoever reaches etcd controls the group, so it is on a network of its own.
  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    restart: unless-stopped
    networks: [election]
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://localhost:2380
      - --auto-compaction-retention=1h
    volumes: ["etcd:/var/lib/etcd"]

networks:
  election: {internal: true}

volumes: {data-a: {}, data-b: {}, data-c: {}, etcd: {}, secrets: {}}
