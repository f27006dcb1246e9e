//! Records of backup runs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

/// One run of a table backup.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BackupRun {
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// The version in the backup table. Absent if the source table had never been written.
    pub version: Option<String>,
    pub source_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "shape")]
    pub metadata_ids: Option<MetadataIds>,
}

/// The current schema, partition spec and sort order ids of an Iceberg table. They can change without a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MetadataIds {
    pub schema: i64,
    pub spec: i64,
    pub order: i64,
}
