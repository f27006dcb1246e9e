-- Each live table as it was last observed. It replaces the records of kind 'sighting'.
CREATE TABLE lakebin_tables (
    id TEXT PRIMARY KEY,
    catalog TEXT NOT NULL,
    name TEXT NOT NULL,
    table_uuid TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX lakebin_tables_by_name ON lakebin_tables (name);
CREATE INDEX lakebin_tables_by_uuid ON lakebin_tables (table_uuid);

-- The prefixes that each table and entry owns or references. `prefixes.rs` describes the key.
CREATE TABLE lakebin_prefixes (
    relation TEXT NOT NULL,
    prefix_key TEXT NOT NULL,
    root_id TEXT NOT NULL,
    PRIMARY KEY (relation, prefix_key, root_id)
);
CREATE INDEX lakebin_prefixes_by_root ON lakebin_prefixes (root_id);

-- One row. The generation increases whenever an entry leaves the bin without being deleted.
-- `canonical_roots` are the warehouses, with symlinks resolved, under which the referenced prefixes were recorded.
CREATE TABLE lakebin_registry (
    generation BIGINT NOT NULL,
    canonical_roots TEXT NOT NULL
);
INSERT INTO lakebin_registry VALUES (0, '');

ALTER TABLE lakebin_footprints ADD COLUMN table_uuid TEXT NOT NULL DEFAULT '';

ALTER TABLE lakebin_entries ADD COLUMN references_indexed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE lakebin_entries ADD COLUMN next_visit_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX lakebin_entries_by_indexing ON lakebin_entries (references_indexed);
CREATE INDEX lakebin_entries_by_visit ON lakebin_entries (catalog, next_visit_at);
CREATE INDEX lakebin_entries_by_database ON lakebin_entries (database_id);
CREATE INDEX lakebin_entries_by_purge ON lakebin_entries (purge);
CREATE INDEX lakebin_entries_by_user ON lakebin_entries (catalog, dropped_by, dropped_at);
