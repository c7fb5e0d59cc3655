# Three nodes behind HAProxy, at http://127.0.0.1:7420. docs/operations.md has the commands.
name: greenroom

services:
  node:
    build: { context: .., dockerfile: deploy/Dockerfile }
    deploy: { replicas: 3 }
    environment:
      GREENROOM_ADMIN_TOKEN: ${ADMIN_TOKEN:?put it in deploy/.env}
      GREENROOM_SECRET_KEY: ${SECRET_KEY:?put it in deploy/.env}
      GREENROOM_STORE__URL: postgres://greenroom:${STORE_PASSWORD:?put it in deploy/.env}@postgres/greenroom
      GREENROOM_CLUSTER__NATS_URL: nats://greenroom:${BUS_PASSWORD:?put it in deploy/.env}@nats
      # PostgreSQL has no TLS here. Only these containers share its network, and it publishes no port.
      # Remove this line if you point the nodes at a PostgreSQL or a NATS elsewhere.
      GREENROOM_CLUSTER__INSECURE: "true"
    depends_on:
      postgres: { condition: service_healthy }
      nats: { condition: service_started }
    restart: unless-stopped
    stop_grace_period: 40s
    init: true

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: greenroom
      POSTGRES_PASSWORD: ${STORE_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30
    volumes: ["store:/var/lib/postgresql/data"]
    restart: unless-stopped

  nats:
    image: nats:2.10
    command: [--user, greenroom, --pass, "${BUS_PASSWORD}"]
    restart: unless-stopped

  balancer:
    image: haproxy:2.8
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    restart: unless-stopped

volumes:
  store:
