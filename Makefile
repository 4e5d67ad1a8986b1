.PHONY: demo test lint soak bench openssl postgres

FAULTS ?= 1000
SEED ?= 1

demo: openssl postgres
	cargo run --locked --release -- demo $(if $(ROWS),--rows $(ROWS))

# ALL=1 adds the tests that need PgBouncer, MinIO and Google's Pub/Sub emulator.
test: openssl postgres
	cargo test --locked $(if $(ALL),-- --include-ignored)

lint: openssl
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck .ci/run scripts/* docker/*.sh

soak: openssl postgres
	CHAOS_FAULTS=$(FAULTS) CHAOS_SEED=$(SEED) cargo test --locked --release --test it chaos -- --nocapture --test-threads 3

bench: openssl postgres
	cargo bench --locked --bench bench -- $(ONLY)

openssl:
	@scripts/install-openssl

postgres:
	@scripts/install-postgres
