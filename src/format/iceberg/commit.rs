//! A commit: requirements on the current version, and updates to it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::metadata::TableMetadata;
use super::{MetadataFile, Update, create};
use crate::domain::{EntryKind, ErrorKind, Location, Result, Time};

/// An atomic change to a table or view: `updates` apply only if all `requirements` hold.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Commit {
    #[serde(default)]
    pub requirements: Vec<Requirement>,
    pub updates: Vec<Update>,
}

/// A precondition of a commit, as the Iceberg REST protocol defines it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "kebab-case")]
pub enum Requirement {
    #[serde(rename = "assert-create")]
    Create,
    #[serde(rename = "assert-table-uuid", alias = "assert-view-uuid")]
    Uuid { uuid: String },
    #[serde(rename = "assert-ref-snapshot-id")]
    Ref {
        #[serde(rename = "ref")]
        name: String,
        snapshot_id: Option<i64>,
    },
    #[serde(rename = "assert-last-assigned-field-id")]
    LastFieldId { last_assigned_field_id: i64 },
    #[serde(rename = "assert-current-schema-id")]
    CurrentSchema { current_schema_id: i64 },
    #[serde(rename = "assert-last-assigned-partition-id")]
    LastPartitionId { last_assigned_partition_id: i64 },
    #[serde(rename = "assert-default-spec-id")]
    DefaultSpec { default_spec_id: i64 },
    #[serde(rename = "assert-default-sort-order-id")]
    DefaultSortOrder { default_sort_order_id: i64 },
}

impl Commit {
    pub fn from_updates(updates: Vec<Update>) -> Self {
        Self { requirements: Vec::new(), updates }
    }

    /// Whether this commit completes a staged create.
    pub fn is_create(&self) -> bool {
        self.requirements.contains(&Requirement::Create)
    }

    /// Whether the REST protocol can express every update.
    pub fn is_standard(&self) -> bool {
        !self.updates.iter().any(|update| matches!(update, Update::RestoreSnapshots { .. }))
    }

    /// Serializes the commit for a REST catalog, in the forms that older catalogs also accept.
    pub fn to_rest_request(&self, kind: EntryKind) -> Result<Value> {
        let mut requirements = serde_json::to_value(&self.requirements)?;
        for requirement in requirements.as_array_mut().into_iter().flatten().filter(|_| kind == EntryKind::View) {
            requirement["type"] = "assert-view-uuid".into();
        }
        let mut updates = Vec::new();
        for update in &self.updates {
            match update {
Update::RemoveSnapshots { snapshot_ids } | Update::ExpireSnapshots { snapshot_ids } => updates.extend(snapshot_ids.iter().map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]}))),
Update::SetStatistics { statistics } => updates.push(json!({"action": "set-statistics", "snapshot-id": statistics.snapshot_id, "statistics": statistics})),
other => updates.push(serde_json::to_value(other)?), }
        }
        Ok(json!({"requirements": requirements, "updates": updates}))
    }

    pub fn build_initial_metadata(&self, now: Time) -> Result<MetadataFile> {
        create::build_metadata_from_updates(&self.updates, now)
    }

    /// The version after `base`, which is stored at `base_location`. Equals `base` if the updates change nothing.
    pub fn apply(&self, base: &MetadataFile, base_location: &Location, now: Time) -> Result<MetadataFile> {
        if let Some(failure) = self.requirements.iter().find_map(|requirement| requirement.find_violation(base)) {
            // Java's clients and their tests match on this wording.
            return Err(ErrorKind::Conflict.with_cause(format!("Requirement failed: {failure}")));
        }
        Ok(match base {
            MetadataFile::Table(table) => MetadataFile::Table(Box::new(table.apply_updates(
                &self.updates,
                Some(base_location),
                now.timestamp_millis(),
            )?)),
            MetadataFile::View(view) => {
                MetadataFile::View(Box::new(view.apply_updates(&self.updates, now.timestamp_millis())?))
            }
        })
    }
}

impl Requirement {
    fn find_violation(&self, base: &MetadataFile) -> Option<String> {
        match (self, base) {
            (Self::Uuid { uuid }, _) => (!uuid.eq_ignore_ascii_case(base.uuid().as_str()))
                .then(|| format!("UUID does not match: expected {uuid} != {}", base.uuid())),
            (_, MetadataFile::Table(table)) => self.find_table_violation(table),
            (_, MetadataFile::View(_)) => Some("the name belongs to a view".into()),
        }
    }

    fn find_table_violation(&self, table: &TableMetadata) -> Option<String> {
        let check_id = |field_name: &str, expected: &i64, actual: i64| {
            (*expected != actual).then(|| format!("{field_name} changed: expected id {expected} != {actual}"))
        };
        match self {
            Self::Create => Some("table already exists".into()),
            Self::Uuid { .. } => None,
            Self::Ref { name, snapshot_id } => match (table.refs.get(name), snapshot_id) {
                (Some(actual), Some(expected)) => {
                    check_id(&format!("{} {name} has", actual.kind), expected, actual.snapshot_id)
                }
                (Some(actual), None) => Some(format!("{} {name} was created concurrently", actual.kind)),
                (None, Some(expected)) => Some(format!("branch or tag {name} is missing, expected {expected}")),
                (None, None) => None,
            },
            Self::LastFieldId { last_assigned_field_id: id } => {
                check_id("last assigned field id", id, table.last_column_id)
            }
            Self::CurrentSchema { current_schema_id: id } => check_id("current schema", id, table.current_schema_id),
            Self::LastPartitionId { last_assigned_partition_id: id } => {
                check_id("last assigned partition id", id, table.last_partition_id)
            }
            Self::DefaultSpec { default_spec_id: id } => check_id("default partition spec", id, table.default_spec_id),
            Self::DefaultSortOrder { default_sort_order_id: id } => {
                check_id("default sort order", id, table.default_sort_order_id)
            }
        }
    }
}
