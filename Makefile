.PHONY: demo test lint soak bench postgres

FAULTS ?= 200
SEED ?= 1

demo: postgres
	cargo run --locked --release -- demo $(if $(ROWS),--rows $(ROWS))

test: postgres
	cargo test --locked

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck .ci/run scripts/* docker/*.sh

soak: postgres
	CHAOS_FAULTS=$(FAULTS) CHAOS_SEED=$(SEED) cargo test --locked --test it chaos -- --nocapture

bench: postgres
	cargo bench --locked --bench bench -- $(ONLY)

postgres:
	@scripts/install-postgres
