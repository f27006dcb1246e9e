//! The property that makes a table a backup. It outlives the state database.

use serde::{Deserialize, Serialize};

use crate::domain::{BackupRun, Name, Properties, Result, TableUuid, Time};
use crate::format::iceberg::{GC_ENABLED, PURGE_PROPERTIES, RUN_TAG_PREFIX};
use crate::format::{BACKUP_PROPERTY, ClonedVersion, Table, TableFormat, TableInfo};

/// The JSON value of `BACKUP_PROPERTY`. Fields are only ever added, each with a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct BackupMetadata {
    /// The backup table's UUID. A shallow clone of it has the same properties, and another UUID.
    pub uuid: TableUuid,
    pub source: Name,
    pub source_uuid: TableUuid,
    /// The version that lakebin wrote last.
    pub head: Option<String>,
    /// The source version that `head` equals.
    pub source_version: Option<String>,
    /// Oldest first.
    pub runs: Vec<BackupRun>,
    /// Whether the last run also copied the source's earlier versions.
    #[serde(default)]
    pub history: bool,
    /// The source's values of the properties that a backup overrides.
    pub original: Properties,
    /// The number of runs that are not in `runs` because their commits are missing or damaged.
    #[serde(skip)]
    pub lost_run_count: usize,
}

impl BackupMetadata {
    /// `None` unless `table` is a backup.
    pub async fn load(table: &dyn Table) -> Result<Option<Self>> {
        let Some(mut backup_metadata) = Self::parse_property(table.info()) else { return Ok(None) };
        if let Some(stored) = table.load_backup_runs().await? {
            (backup_metadata.runs, backup_metadata.lost_run_count) = (stored.runs, stored.lost_count);
        }
        Ok(Some(backup_metadata))
    }

    /// The result may have only the latest run.
    fn parse_property(info: &TableInfo) -> Option<Self> {
        let backup_metadata: Self = serde_json::from_str(info.summary.properties.get(BACKUP_PROPERTY)?).ok()?;
        Some(backup_metadata).filter(|backup_metadata| backup_metadata.uuid == info.uuid)
    }

    pub fn to_property(&self) -> (String, String) {
        (BACKUP_PROPERTY.into(), serde_json::to_string(self).unwrap_or_default())
    }

    /// The backup's properties for the commit of `cloned_version`, given the source's `properties`.
    pub fn into_backup_properties(
        mut self,
        mut properties: Properties,
        cloned_version: ClonedVersion,
        format: &TableFormat,
        at: Time,
    ) -> Properties {
        let retention_properties = format.backup_properties;
        let omitted_keys = PURGE_PROPERTIES.into_iter().chain(format.omitted_backup_properties.iter().copied());
        let overridden_keys = retention_properties.iter().map(|(key, _)| *key).chain(omitted_keys);
        self.original = overridden_keys.filter_map(|key| properties.remove_entry(key)).collect();
        properties.remove(GC_ENABLED);
        properties.extend(retention_properties.iter().map(|(key, value)| ((*key).into(), (*value).into())));
        self.head = cloned_version.version.clone();
        self.source_version = cloned_version.source_version.clone();
        self.runs.extend(cloned_version.is_last.then_some(BackupRun {
            at,
            version: cloned_version.version,
            source_version: cloned_version.source_version,
            metadata_ids: cloned_version.metadata_ids,
        }));
        properties.extend([self.to_property()]);
        properties
    }

    /// The inverse of [`Self::into_backup_properties`].
    pub fn to_source_properties(&self, mut properties: Properties, format: &TableFormat) -> Properties {
        let embedded: Option<Self> =
            properties.remove(BACKUP_PROPERTY).and_then(|json| serde_json::from_str(&json).ok());
        properties.retain(|key, _| format.backup_properties.iter().all(|(retention_key, _)| retention_key != key));
        properties.extend(embedded.map_or_else(|| self.original.clone(), |embedded| embedded.original));
        // The restored table has a new UUID, so nothing says any more whether an administrator set these.
        properties.retain(|key, _| !PURGE_PROPERTIES.contains(&key.as_str()));
        properties
    }
}

/// How many of a Delta backup's newest versions a log clean-up must retain: all, since the earlier ones belong to prunes
/// that may be recovered. Iceberg's runs have tags.
pub fn count_versions_in_runs(info: &TableInfo) -> Option<u32> {
    BackupMetadata::parse_property(info).filter(|_| !info.format().supports_pins).map(|_| u32::MAX)
}

pub fn build_run_tag(at: Time) -> String {
    format!("{RUN_TAG_PREFIX}{}", at.format("%Y%m%dT%H%M%S%3fZ"))
}
