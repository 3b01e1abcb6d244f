# A scheduler and two workers on one host. The commands are in docs/deployment.md.
name: daskpca

x-daskpca: &daskpca
  image: daskpca
  pull_policy: never
  # Your own ids, so that the containers can read your key and the results belong to you.
  user: ${DASKPCA_USER:-1000:1000}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets:
    - {source: certificate, target: /tls/tls.crt}
    - {source: key, target: /tls/tls.key}
  volumes:
    - type: bind
      source: ${DASKPCA_DATA:?set it to the absolute path of the folder that holds the data}
      target: /data

x-healthcheck: &healthcheck
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
  interval: 5s
  start_period: 60s

services:
  scheduler:
    <<: *daskpca
    command: [dask, scheduler]
    healthcheck: *healthcheck
    # The dashboard has no login, so only this host may reach it. The scheduler is not published.
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *daskpca
    command: [dask, worker, "tls://scheduler:8786", --dashboard-address, "127.0.0.1:8787"]
    healthcheck: *healthcheck
    depends_on:
      scheduler: {condition: service_healthy}
    deploy:
      replicas: 2
      resources:
        # A worker takes its thread count and memory limit from these.
        limits: {cpus: "2", memory: 4G}

  daskpca:
    <<: *daskpca
    entrypoint: [daskpca]
    profiles: [client]

secrets:
  certificate: {file: ../tls/tls.crt}
  key: {file: ../tls/tls.key}
