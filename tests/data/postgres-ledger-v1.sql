-- A table, and version 1 of the ledger beside it, after the write named `a`.
CREATE TABLE t (n bigint);
INSERT INTO t VALUES (1);
CREATE TABLE _overhand_writes (
    target regclass,
    write_id text,
    version integer NOT NULL,
    committed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (target, write_id)
);
INSERT INTO _overhand_writes VALUES ('t', 'af63dc4c8601ec8c', 1, '2026-01-01 00:00:00+00');
