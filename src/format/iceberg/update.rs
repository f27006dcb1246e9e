//! The updates that a commit can contain.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::metadata::{Reference, Snapshot, Statistics, TableMetadata};
use crate::domain::Properties;

/// One metadata change. Serializes as in the Iceberg REST protocol, except for the lakebin extensions.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Update {
    AssignUuid {
        uuid: uuid::Uuid,
    },
    UpgradeFormatVersion {
        format_version: u8,
    },
    SetLocation {
        location: String,
    },
    SetProperties {
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    AddSchema {
        schema: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        last_column_id: Option<i64>,
    },
    SetCurrentSchema {
        schema_id: i64,
    },
    RemoveSchemas {
        schema_ids: Vec<i64>,
    },
    AddSpec {
        spec: Value,
    },
    SetDefaultSpec {
        spec_id: i64,
    },
    RemovePartitionSpecs {
        spec_ids: Vec<i64>,
    },
    AddSortOrder {
        sort_order: Value,
    },
    SetDefaultSortOrder {
        sort_order_id: i64,
    },
    AddSnapshot {
        snapshot: Box<Snapshot>,
    },
    RemoveSnapshots {
        snapshot_ids: HashSet<i64>,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshotRef {
        ref_name: String,
    },
    SetStatistics {
        statistics: Statistics,
    },
    RemoveStatistics {
        snapshot_id: i64,
    },
    SetPartitionStatistics {
        partition_statistics: Statistics,
    },
    RemovePartitionStatistics {
        snapshot_id: i64,
    },
    AddEncryptionKey {
        encryption_key: Value,
    },
    RemoveEncryptionKey {
        key_id: String,
    },
    AddViewVersion {
        view_version: Value,
    },
    SetCurrentViewVersion {
        view_version_id: i64,
    },
    /// lakebin extension: like `RemoveSnapshots`, but fails if a ref points to one of the snapshots.
    #[serde(skip)]
    ExpireSnapshots {
        snapshot_ids: HashSet<i64>,
    },
    /// lakebin extension: reverts an expiry by merging the snapshots of `past`.
    #[serde(skip)]
    RestoreSnapshots {
        past: Box<TableMetadata>,
    },
}
