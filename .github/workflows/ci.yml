name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - name: Add Google's apt repository, for the Pub/Sub emulator
        run: |
          key=/usr/share/keyrings/google-cloud.asc
          curl -fsS https://packages.cloud.google.com/apt/doc/apt-key.gpg | sudo tee "$key" >/dev/null
          echo "deb [signed-by=$key] https://packages.cloud.google.com/apt cloud-sdk main" |
            sudo tee /etc/apt/sources.list.d/google-cloud-sdk.list
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and start it beside PostgreSQL and the emulator
        run: docker compose up --build --wait job-processor
      - name: Check that it is ready, reaches both, and stops cleanly
        run: |
          curl --fail --silent --show-error http://127.0.0.1:8080/readyz
          docker compose exec -T job-processor job-processor doctor
          docker compose stop job-processor
          test "$(docker compose ps --all --format '{{.ExitCode}}' job-processor)" = 0
      - if: failure()
        run: docker compose logs

  deploy:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: scripts/apt-install prometheus
      - run: deploy/check
