-- Each key begins with its tenant. One short column compared as bytes makes the cheapest index.
CREATE TABLE versions (
    at timestamptz NOT NULL,
    deleted_at timestamptz,
    record text COLLATE "C" NOT NULL,
    fact text COLLATE "C" NOT NULL,
    write bytea NOT NULL,
    PRIMARY KEY (record, at)
);
CREATE INDEX ON versions (fact, at DESC);
