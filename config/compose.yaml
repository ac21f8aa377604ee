# Three replicas on one PostgreSQL. NOT RUN: this file has never been started.
#
# Put your servers in team.example.json, and then, in this folder:
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) BANK_TOKEN=...
#   export RECEIPTS_KEY=$(openssl genpkey -algorithm ed25519)
#   docker compose up --build --wait
#
# Keep the password and the key: every later start needs the same ones. The replicas answer on ports 8001 to 8003
# of this machine's loopback. Put a load balancer, with TLS, in front of them.

name: mcp-durable

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: durable
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - journal:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, durable]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1: &replica
    build:
      context: ..
      dockerfile: config/Dockerfile
    environment:
      STORE_URL: postgresql://durable:${POSTGRES_PASSWORD}@database/durable
      BANK_TOKEN: ${BANK_TOKEN:?the example catalog needs it}
    volumes:
      - ./team.example.json:/etc/mcp-durable/catalog.json:ro
    secrets:
      - source: receipts-key
        uid: "10001"
        mode: 0400
    depends_on:
      database:
        condition: service_healthy
    init: true
    stop_grace_period: 75s  # longer than the catalog's drain_timeout
    restart: unless-stopped
    ports: ["127.0.0.1:8001:8000"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

  replica-3:
    <<: *replica
    ports: ["127.0.0.1:8003:8000"]

secrets:
  receipts-key:
    environment: RECEIPTS_KEY

volumes:
  journal:
