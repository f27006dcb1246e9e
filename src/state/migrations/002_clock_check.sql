CREATE INDEX lakebin_audit_by_time ON lakebin_audit (at);
ALTER TABLE lakebin_entries ADD COLUMN postdated_ms BIGINT NOT NULL DEFAULT 0;
