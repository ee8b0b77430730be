-- TLS certificates, which every node serves, and the state of ordering them by ACME.

CREATE TABLE certificates (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    -- Nodes poll the sum of these to learn of a change. They are small, so that it cannot overflow.
    token bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0) >> 20,
    -- A challenge is the certificate that proves to the authority that we serve a host.
    source text NOT NULL CHECK (source IN ('upload', 'acme', 'challenge')),
    -- What it was ordered for.
    host text CHECK ((host IS NULL) = (source = 'upload')),
    names text[] NOT NULL,
    starts_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Both in PEM.
    chain text NOT NULL,
    private_key text NOT NULL,
    UNIQUE (source, host)
);

CREATE TABLE acme_accounts (
    directory text PRIMARY KEY,
    credentials text NOT NULL
);

CREATE TABLE acme_hosts (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    directory text NOT NULL,
    host text NOT NULL,
    -- When to order next. While a process is at it, when another may take over.
    due_at timestamptz NOT NULL,
    is_taken boolean NOT NULL DEFAULT true,
    -- In a row, and the reason for the last.
    failures integer NOT NULL DEFAULT 0,
    failure text,
    PRIMARY KEY (directory, host)
);
