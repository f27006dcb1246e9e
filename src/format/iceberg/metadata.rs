//! The model of Iceberg table metadata. Unknown fields are preserved.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::id_list;
use crate::domain::Properties;

pub const MAIN_BRANCH: &str = "main";
pub const MAX_FORMAT_VERSION: u8 = 3;
/// Partition field ids start after this.
pub const NO_PARTITION_ID: i64 = 999;

/// Table metadata, as the Iceberg spec defines it. Schemas, specs and sort orders stay JSON, and `other` holds unknown
/// fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TableMetadata {
    pub format_version: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sequence_number: Option<i64>,
    pub last_updated_ms: i64,
    pub last_column_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub schemas: Vec<Value>,
    #[serde(default, deserialize_with = "nullable")]
    pub current_schema_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub partition_specs: Vec<Value>,
    #[serde(default, deserialize_with = "nullable")]
    pub default_spec_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub last_partition_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub sort_orders: Vec<Value>,
    #[serde(default, deserialize_with = "nullable")]
    pub default_sort_order_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "nullable")]
    pub refs: BTreeMap<String, Reference>,
    #[serde(default, deserialize_with = "nullable")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "nullable")]
    pub statistics: Vec<Statistics>,
    #[serde(default, deserialize_with = "nullable")]
    pub partition_statistics: Vec<Statistics>,
    #[serde(default, deserialize_with = "nullable")]
    pub snapshot_log: Vec<SnapshotLogEntry>,
    #[serde(default, deserialize_with = "nullable")]
    pub metadata_log: Vec<MetadataLogEntry>,
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub encryption_keys: Vec<Value>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// A snapshot. A valid one has `manifest_list` or `manifests`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_number: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    /// Early v1 tables name their manifests here instead of in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<String>>,
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The type of a snapshot reference.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RefKind {
    Branch,
    Tag,
}

/// A branch or tag, with its retention settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: RefKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i64>,
}

/// A table or partition statistics file of one snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Statistics {
    pub snapshot_id: i64,
    pub statistics_path: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// Records when a snapshot became current.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

/// A previous metadata file and its `last-updated-ms`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

/// Deserializes `null` as the default, because some writers emit `null` for an absent field.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Reference {
    pub fn new(kind: RefKind, snapshot_id: i64) -> Self {
        Self { snapshot_id, kind, max_ref_age_ms: None, max_snapshot_age_ms: None, min_snapshots_to_keep: None }
    }
}

impl Snapshot {
    pub fn is_written_by_lakebin(&self) -> bool {
        self.summary.get("engine-name").is_some_and(|engine| engine == "lakebin")
    }
    pub fn get_summary_count(&self, key: &str) -> Option<u64> {
        self.summary.get(key)?.parse().ok()
    }
}

impl TableMetadata {
    /// Fills in what early v1 files leave implicit, with the defaults that the spec gives.
    pub fn with_defaults(mut self) -> Self {
        if self.schemas.is_empty()
            && let Some(mut schema) = self.other.get("schema").filter(|schema| schema.is_object()).cloned()
        {
            self.current_schema_id = schema["schema-id"].as_i64().unwrap_or(0);
            schema["schema-id"] = self.current_schema_id.into();
            self.schemas.push(schema);
        }
        if self.partition_specs.is_empty() {
            self.partition_specs
                .push(json!({"spec-id": 0, "fields": self.other.get("partition-spec").unwrap_or(&json!([]))}));
        }
        for spec in &mut self.partition_specs {
            for (position, field) in (1..).zip(id_list::get_fields_mut(spec)) {
                let id = field.entry("field-id").or_insert((NO_PARTITION_ID + position).into());
                self.last_partition_id = self.last_partition_id.max(id.as_i64().unwrap_or_default());
            }
        }
        self.last_partition_id = self.last_partition_id.max(NO_PARTITION_ID);
        if self.sort_orders.is_empty() {
            self.sort_orders.push(json!({"order-id": 0, "fields": []}));
        }
        self.current_snapshot_id =
            self.current_snapshot_id.filter(|id| *id != -1).or(self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id));
        if let Some(id) = self.current_snapshot_id {
            self.refs.entry(MAIN_BRANCH.into()).or_insert(Reference::new(RefKind::Branch, id));
        }
        self
    }

    pub fn find_snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.snapshot_id == id)
    }

    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.find_snapshot(self.current_snapshot_id?)
    }

    pub fn current_schema(&self) -> Option<&Value> {
        id_list::SCHEMAS.find(&self.schemas, self.current_schema_id)
    }

    pub fn is_unpartitioned(&self, spec_id: i64) -> bool {
        let spec = id_list::SPECS.find(&self.partition_specs, spec_id);
        spec.is_some_and(|spec| id_list::get_fields(spec).iter().all(|field| field["transform"] == "void"))
    }

    pub fn default_spec(&self) -> Option<&Value> {
        id_list::SPECS.find(&self.partition_specs, self.default_spec_id)
    }
}
