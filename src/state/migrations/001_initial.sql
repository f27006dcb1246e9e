-- Times are milliseconds since 1970, and flags are 0 or 1.

-- A catalog has a row once its bin was enabled. The retention is NULL while the bin is off.
CREATE TABLE lakebin_bins (
    catalog TEXT PRIMARY KEY,
    retention TEXT
);

CREATE TABLE lakebin_entries (
    id TEXT PRIMARY KEY,
    catalog TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    database_id TEXT NOT NULL,
    table_uuid TEXT NOT NULL,
    dropped_at BIGINT NOT NULL,
    dropped_by TEXT NOT NULL,
    state TEXT NOT NULL,
    files BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    measured BIGINT NOT NULL,
    missing_files BIGINT NOT NULL,
    on_hold BIGINT NOT NULL,
    purge BIGINT NOT NULL,
    blocked TEXT,
    parent TEXT,
    recovering_as TEXT,
    trash TEXT NOT NULL,
    payload TEXT NOT NULL,
    revision BIGINT NOT NULL
);
CREATE INDEX lakebin_entries_by_age ON lakebin_entries (catalog, dropped_at, id);
CREATE INDEX lakebin_entries_by_name ON lakebin_entries (name);
CREATE INDEX lakebin_entries_by_state ON lakebin_entries (state);
CREATE INDEX lakebin_entries_by_table ON lakebin_entries (table_uuid);

CREATE TABLE lakebin_marks (
    catalog TEXT NOT NULL,
    table_uuid TEXT NOT NULL,
    mark TEXT NOT NULL,
    PRIMARY KEY (catalog, table_uuid, mark)
);

CREATE TABLE lakebin_users (
    name TEXT PRIMARY KEY,
    admin BIGINT NOT NULL,
    token_hash TEXT NOT NULL UNIQUE
);

CREATE TABLE lakebin_grants (
    user_name TEXT NOT NULL REFERENCES lakebin_users (name) ON DELETE CASCADE,
    database_id TEXT NOT NULL,
    database_name TEXT NOT NULL,
    access TEXT NOT NULL,
    PRIMARY KEY (user_name, database_id)
);

CREATE TABLE lakebin_jobs (
    id TEXT PRIMARY KEY,
    work TEXT NOT NULL,
    state TEXT NOT NULL,
    started_by TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    done BIGINT NOT NULL,
    total BIGINT NOT NULL,
    note TEXT NOT NULL,
    cancel BIGINT NOT NULL,
    entries TEXT NOT NULL
);

CREATE TABLE lakebin_job_results (
    job TEXT NOT NULL REFERENCES lakebin_jobs (id) ON DELETE CASCADE,
    item BIGINT NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (job, item)
);

CREATE TABLE lakebin_audit (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    verdict TEXT NOT NULL,
    detail TEXT NOT NULL
);

-- Catalogs, tables and entries that deletions go on without when they cannot be read.
CREATE TABLE lakebin_exclusions (
    target TEXT PRIMARY KEY
);

-- A cache: the folders that each table's and each entry's files lie in.
CREATE TABLE lakebin_footprints (
    holder TEXT PRIMARY KEY,
    metadata TEXT NOT NULL,
    folders TEXT NOT NULL,
    indexes TEXT NOT NULL
);

-- Things that are to happen once, or once in a while, across all processes.
CREATE TABLE lakebin_reminders (
    topic TEXT PRIMARY KEY,
    quiet_until BIGINT NOT NULL
);

-- Optimizers, their runs and incidents, as JSON. Each is read whole and by its kind.
CREATE TABLE lakebin_records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    at BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX lakebin_records_by_age ON lakebin_records (kind, at);
