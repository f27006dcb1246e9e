//! Restores an earlier version with one new commit. The protocol only gains features.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Commit;
use super::action::{Add, list_declared_features};
use super::log::Log;
use super::protocol::{list_unused_legacy_features, merge_protocols};
use super::state::{State, get_physical_name};
use crate::domain::{Error, Result, Time};
use crate::format::BACKUP_PROPERTY;

/// Properties that describe the log or allocated ids. A restore keeps their current values.
const PRESERVED_PROPERTY_PREFIXES: [&str; 9] = [
    super::symlink::SYMLINK_MANIFEST_PROPERTY,
    "delta.enableInCommitTimestamps",
    "delta.inCommitTimestampEnablement",
    "delta.columnMapping.maxColumnId",
    "delta.rowTracking.",
    "delta.requireCheckpointProtectionBeforeVersion",
    "delta.checkpointPolicy",
    "delta.deletedFileRetentionDuration",
    "delta.logRetentionDuration",
];
/// Properties that control drops, file deletion and backup runs. A restore keeps their current values.
const PRESERVED_PROPERTIES: [&str; 4] = ["auto.purge", "skip.trash", "gc.enabled", BACKUP_PROPERTY];
/// Features tied to `PRESERVED_PROPERTY_PREFIXES`. A restore does not re-enable them once dropped.
const UNRESTORED_FEATURES: [&str; 4] =
    ["inCommitTimestamp", "v2Checkpoint", "checkpointProtection", "vacuumProtocolCheck"];
/// The `txn` version of an application that has committed nothing.
const NO_TRANSACTION: i64 = -1;
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";
const ROW_ID_FIELDS: [&str; 2] = ["baseRowId", "defaultRowCommitVersion"];
const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";

pub fn build_restore_commit(log: &Log, current: &State, past: &State, now: Time) -> Result<Commit> {
    let get_mapping_mode = |state: &State| {
        state.metadata["configuration"]["delta.columnMapping.mode"].as_str().unwrap_or("none").to_lowercase()
    };
    if get_mapping_mode(current) != get_mapping_mode(past) {
        return Err(Error::refused(format!(
            "version {} is from before delta.columnMapping.mode changed, which a restore cannot undo",
            past.version
        )));
    }
    let tracks_rows = |state: &State| list_declared_features(&state.protocol).any(|feature| feature == "rowTracking");
    if tracks_rows(past) && !tracks_rows(current) {
        return Err(Error::refused(
            "the table has dropped the feature rowTracking since, and its row id high-water mark with it; enable it again with an engine first",
        ));
    }
    let mut commit =
        Commit::new(&log.directory, Some(current), "RESTORE", json!({"version": past.version.to_string()}), now);
    let unneeded_features = [&UNRESTORED_FEATURES[..], &list_unused_legacy_features(&past.metadata)].concat();
    if let Some(protocol) = merge_protocols(&current.protocol, &past.protocol, &unneeded_features) {
        commit.push_action("protocol", protocol);
    }
    // Otherwise a writer would skip the rerun of a batch whose rows this commit removes.
    for (app_id, current_version) in &current.transactions {
        let version = past.transactions.get(app_id).copied().unwrap_or(NO_TRANSACTION);
        if version != *current_version {
            commit.push_action(
                "txn",
                json!({"appId": app_id, "version": version, "lastUpdated": now.timestamp_millis()}),
            );
        }
    }
    let metadata = build_restored_metadata(current, past);
    if metadata != current.metadata {
        commit.push_action("metaData", metadata);
    }
    for (name, domain) in current.domains.iter().filter(|(name, _)| *name == "delta.clustering") {
        match past.domains.get(name) {
            Some(old) if old == domain => {}
            Some(old) => commit.push_action("domainMetadata", old.clone()),
            None => commit.push_action(
                "domainMetadata",
                json!({"domain": name, "configuration": domain["configuration"], "removed": true}),
            ),
        }
    }
    let removed: Vec<_> = current.active.iter().filter(|(key, _)| !past.active.contains_key(*key)).collect();
    removed.iter().try_for_each(|(_, add)| commit.push_remove(add, current))?;
    commit.set_metric("numRemovedFiles", removed.len());
    let restored: Vec<_> =
        past.active.iter().filter(|(key, _)| !current.active.contains_key(*key)).map(|(_, add)| &**add).collect();
    commit.set_metric("numRestoredFiles", restored.len());
    commit.push_restored_files(restored, current)?;
    Ok(commit)
}

/// Old files may rely on a reader feature that the table has dropped since.
pub fn check_reader_features(past: &State, current: &State) -> Result<()> {
    let mut needed = past.protocol["readerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_dropped = |feature: &&str| {
        !["v2Checkpoint", "vacuumProtocolCheck", "columnMapping"].contains(feature)
            && list_declared_features(&current.protocol).all(|supported| supported != *feature)
    };
    needed.find(is_dropped).map_or(Ok(()), |feature| {
        Err(Error::refused(format!(
            "the table has dropped the feature {feature} since; enable it again with an engine first"
        )))
    })
}

impl Commit {
    /// With row tracking, assigns row ids to files written before it was enabled.
    pub(super) fn push_restored_files<'a>(
        &mut self,
        adds: impl IntoIterator<Item = &'a Add>,
        current: &State,
    ) -> Result<()> {
        let tracks_rows = list_declared_features(&current.protocol).any(|feature| feature == "rowTracking")
            && !current.is_enabled("delta.rowTrackingSuspended");
        let configuration = current
            .domains
            .get(ROW_TRACKING_DOMAIN)
            .and_then(|domain| serde_json::from_str::<Value>(domain["configuration"].as_str()?).ok());
        let initial_high_water_mark =
            configuration.and_then(|configuration| configuration["rowIdHighWaterMark"].as_i64()).unwrap_or(-1);
        let mut high_water_mark = initial_high_water_mark;
        let active_by_path: HashMap<_, _> =
            current.active.values().filter(|_| tracks_rows).map(|add| (add.file.path.as_str(), add)).collect();
        for add in adds {
            let mut fields = add.parse_fields()?;
            // A file whose only change is its deletion vector keeps its current row ids.
            if let Some(existing) = active_by_path.get(add.file.path.as_str()) {
                let is_row_id_field =
                    |(key, value): &(String, Value)| ROW_ID_FIELDS.contains(&key.as_str()) && !value.is_null();
                fields.extend(existing.parse_fields()?.into_iter().filter(is_row_id_field));
            }
            if tracks_rows && fields.get("baseRowId").is_none_or(Value::is_null) {
                let row_count = add.get_live_row_count().ok_or_else(|| {
                    Error::refused(format!("{} has no row count, which rowTracking needs", add.file.path))
                })?;
                fields.extend([
                    ("baseRowId".into(), (high_water_mark + 1).into()),
                    ("defaultRowCommitVersion".into(), (current.version + 1).into()),
                ]);
                high_water_mark +=
                    (row_count + add.file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)) as i64;
            }
            self.push_add(fields);
        }
        if high_water_mark != initial_high_water_mark {
            self.push_action("domainMetadata", json!({"domain": ROW_TRACKING_DOMAIN, "configuration": json!({"rowIdHighWaterMark": high_water_mark}).to_string(), "removed": false}));
        }
        Ok(())
    }
}

fn build_restored_metadata(current: &State, past: &State) -> Value {
    let is_preserved = |key: &String| {
        PRESERVED_PROPERTY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
            || PRESERVED_PROPERTIES.contains(&key.as_str())
    };
    let mut properties = past.properties();
    properties.retain(|key, _| !is_preserved(key));
    properties.extend(current.properties().into_iter().filter(|(key, _)| is_preserved(key)));

    // An identity column must not reuse the values of removed rows.
    let mut schema = past.parse_schema();
    let current_schema = current.parse_schema();
    for field in schema["fields"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|field| field["metadata"].get("delta.identity.start").is_some())
    {
        let existing = current_schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|other| get_physical_name(other) == get_physical_name(field));
        if let Some(high_water_mark) = existing.and_then(|existing| existing["metadata"].get(HIGH_WATER_MARK)) {
            field["metadata"][HIGH_WATER_MARK] = high_water_mark.clone();
        }
    }
    let mut metadata = current.metadata.clone();
    (metadata["configuration"], metadata["partitionColumns"]) =
        (json!(properties), past.metadata["partitionColumns"].clone());
    if schema != current_schema {
        metadata["schemaString"] = schema.to_string().into();
    }
    metadata
}
