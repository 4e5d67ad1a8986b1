# A local stack: PostgreSQL with an example survey, Google's emulator with its topics, and the daemon.
# docs/loading-files.md shows how to load a file into it.

x-job-processor: &job-processor
  build: .
  environment:
    SPRING_DATASOURCE_URL: jdbc:postgresql://postgres:5432/rm?sslmode=disable
    SPRING_DATASOURCE_USERNAME: postgres
    SPRING_DATASOURCE_PASSWORD: local-only
    SPRING_CLOUD_GCP_PUBSUB_PROJECT_ID: local
    SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST: pubsub:8538

services:
  postgres:
    image: postgres:15
    command: [postgres, -c, shared_buffers=256MB, -c, max_wal_size=4GB]
    shm_size: 512mb
    environment:
      POSTGRES_DB: rm
      POSTGRES_PASSWORD: local-only
    ports: ["127.0.0.1:6432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 1s
      retries: 60

  pubsub:
    image: google/cloud-sdk:emulators
    command: [gcloud, beta, emulators, pubsub, start, --project=local, "--host-port=0.0.0.0:8538"]
    environment:
      CLOUDSDK_CORE_CHECK_GCE_METADATA: "false"
    ports: ["127.0.0.1:8538:8538"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8538"]
      interval: 1s
      retries: 60

  topics:
    image: google/cloud-sdk:emulators
    command: [/project/docker/create-topics.sh]
    environment:
      PUBSUB_EMULATOR_HOST: pubsub:8538
      PUBSUB_PROJECT: local
    volumes: ["./docker:/project/docker:ro"]
    depends_on:
      pubsub: { condition: service_healthy }

  migrate:
    <<: *job-processor
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  example-survey:
    image: postgres:15
    working_dir: /project
    command: [psql, --host=postgres, --username=postgres, --set=ON_ERROR_STOP=1, --file=docker/example-survey.sql, rm]
    environment:
      PGPASSWORD: local-only
    volumes: ["./docker:/project/docker:ro", "./examples:/project/examples:ro"]
    depends_on:
      migrate: { condition: service_completed_successfully }

  job-processor:
    <<: *job-processor
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 35s
    depends_on:
      example-survey: { condition: service_completed_successfully }
      topics: { condition: service_completed_successfully }
