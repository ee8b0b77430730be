# Each target installs what it needs.

NEED := scripts/need cc=build-essential postgres=postgresql
SCRIPTS = $(shell git grep -lIE '^\#!.*\b(ba)?sh$$')

.PHONY: run install test lint

# Starts everything on this machine. Flags for `onehop up` go in ARGS.
run: install
	target/release/onehop up $(ARGS)

# Builds onehop and puts it on the PATH, beside cargo.
install:
	@$(NEED)
	cargo install --locked --force --path . --target-dir target

test:
	@$(NEED) curl openssl
	cargo test --locked --workspace

lint:
	@$(NEED) shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
