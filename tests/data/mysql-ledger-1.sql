CREATE TABLE t (c TEXT);
CREATE TABLE _overhand_staging_af63df4c8601f1a5_0000000000000000_new (c TEXT);
CREATE TABLE _overhand_writes (
    target VARBINARY(256), write_id VARBINARY(16), version INT NOT NULL, draft VARBINARY(64),
    committed_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (target, write_id)
);
INSERT INTO _overhand_writes (target, write_id, version, draft) VALUES
    ('t', 'af63dc4c8601ec8c', 1, NULL),
    ('t', 'af63df4c8601f1a5', 1, '_overhand_staging_af63df4c8601f1a5_0000000000000000_new')
