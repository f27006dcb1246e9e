//! A view's metadata file, and the updates that apply to it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::id_list::{SCHEMAS, VIEW_VERSIONS, get_items};
use super::metadata::nullable;
use super::{Update, schema};
use crate::domain::{Error, Properties, Result};

/// View metadata, as the Iceberg view spec defines it. `other` holds unknown fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewMetadata {
    pub view_uuid: String,
    pub format_version: u8,
    pub location: String,
    #[serde(default, deserialize_with = "nullable")]
    pub properties: Properties,
    pub schemas: Vec<Value>,
    pub current_version_id: i64,
    pub versions: Vec<Value>,
    pub version_log: Vec<Value>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl ViewMetadata {
    pub fn current_version(&self) -> Option<&Value> {
        VIEW_VERSIONS.find(&self.versions, self.current_version_id)
    }

    pub fn current_schema(&self) -> Option<&Value> {
        SCHEMAS.find(&self.schemas, self.current_version()?["schema-id"].as_i64()?)
    }

    pub fn apply_updates(&self, updates: &[Update], now_ms: i64) -> Result<Self> {
        let mut next = self.clone();
        let mut added_schema = None;
        let mut added_version = None;
        for update in updates.iter().cloned() {
            match update {
                Update::AssignUuid { uuid } if self.view_uuid.eq_ignore_ascii_case(&uuid.to_string()) => {}
                Update::UpgradeFormatVersion { format_version } if format_version == self.format_version => {}
                Update::SetLocation { location } => next.location = location.trim_end_matches('/').to_owned(),
                Update::SetProperties { updates } => next.properties.extend(updates),
                Update::RemoveProperties { removals } => next.properties.retain(|key, _| !removals.contains(key)),
                Update::AddSchema { schema, .. } => {
                    schema::index_fields(&schema)?;
                    added_schema = Some(SCHEMAS.add(&mut next.schemas, schema)?);
                }
                Update::AddViewVersion { view_version } => {
                    added_version = Some(next.add_version(view_version, added_schema)?)
                }
                Update::SetCurrentViewVersion { view_version_id } => {
                    next.current_version_id =
                        VIEW_VERSIONS.resolve_id(&next.versions, view_version_id, added_version)?;
                }
                _ => {
                    return Err(Error::invalid(
                        "this update does not apply to a view, or would change its UUID or format",
                    ));
                }
            }
        }
        if next.current_version_id != self.current_version_id {
            let is_new = VIEW_VERSIONS.find(&self.versions, next.current_version_id).is_none();
            let created_ms =
                next.current_version().and_then(|version| version["timestamp-ms"].as_i64()).filter(|_| is_new);
            next.version_log
                .push(json!({"version-id": next.current_version_id, "timestamp-ms": created_ms.unwrap_or(now_ms)}));
        }
        next.expire_old_versions();
        Ok(next)
    }

    fn add_version(&mut self, mut version: Value, added_schema: Option<i64>) -> Result<i64> {
        let schema_id =
            version["schema-id"].as_i64().ok_or_else(|| Error::invalid("a view version needs a schema-id"))?;
        version["schema-id"] = SCHEMAS.resolve_id(&self.schemas, schema_id, added_schema)?.into();
        let mut dialects = HashSet::new();
        for dialect in get_items(&version["representations"]).iter().filter_map(|query| query["dialect"].as_str()) {
            if !dialects.insert(dialect.to_lowercase()) {
                return Err(Error::invalid(format!(
                    "Invalid view version: Cannot add multiple queries for dialect {}",
                    dialect.to_lowercase()
                )));
            }
        }
        VIEW_VERSIONS.add(&mut self.versions, version)
    }

    fn expire_old_versions(&mut self) {
        let max_versions =
            self.properties.get("version.history.num-entries").and_then(|count| count.parse().ok()).unwrap_or(10_usize);
        while self.versions.len() > max_versions.max(1) {
            let oldest_index = usize::from(VIEW_VERSIONS.get_id(&self.versions[0]) == Some(self.current_version_id));
            let id = VIEW_VERSIONS.get_id(&self.versions.remove(oldest_index));
            if let Some(gap) = self.version_log.iter().rposition(|entry| VIEW_VERSIONS.get_id(entry) == id) {
                self.version_log.drain(..=gap);
            }
        }
    }
}
