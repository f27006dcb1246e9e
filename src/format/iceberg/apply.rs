//! Applies a commit's updates to table metadata.

use std::collections::HashSet;

use serde_json::Value;

use super::id_list::{self, SCHEMAS, SORT_ORDERS, SPECS};
use super::metadata::{
    MAIN_BRANCH, MAX_FORMAT_VERSION, MetadataLogEntry, RefKind, Snapshot, SnapshotLogEntry, Statistics, TableMetadata,
};
use super::{Update, schema};
use crate::domain::{Error, ErrorKind, Location, Result};

/// How long before its commit a client may have created a snapshot for its timestamp to count as the commit's.
const MAX_COMMIT_DELAY_MS: i64 = 2_000;

/// What one commit has added so far.
#[derive(Default)]
struct AddedIds {
    schema: Option<i64>,
    spec: Option<i64>,
    sort_order: Option<i64>,
    snapshots: HashSet<i64>,
}

impl TableMetadata {
    /// Returns the metadata after `updates`. `previous` is the location of `self`, and is appended to the metadata log.
    pub fn apply_updates(&self, updates: &[Update], previous: Option<&Location>, now_ms: i64) -> Result<Self> {
        let mut next = self.clone();
        let mut added = AddedIds::default();
        for update in updates {
            next.apply_update(update.clone(), &mut added)?;
        }
        if next == *self {
            return Ok(next);
        }
        next.check_defaults()?;
        next.normalize_for_format_version();
        next.append_snapshot_log_entry(self, &added, now_ms);
        // Readers reject a file that is older than its own logs.
        next.last_updated_ms =
            next.snapshot_log.last().map_or(0, |last| last.timestamp_ms).max(now_ms).max(self.last_updated_ms);
        next.metadata_log.extend(
            previous
                .map(|file| MetadataLogEntry { metadata_file: file.to_string(), timestamp_ms: self.last_updated_ms }),
        );
        let max_entries = next
            .properties
            .get("write.metadata.previous-versions-max")
            .and_then(|max| max.parse().ok())
            .unwrap_or(100_usize);
        next.metadata_log.drain(..next.metadata_log.len().saturating_sub(max_entries.max(1)));
        Ok(next)
    }

    fn apply_update(&mut self, update: Update, added: &mut AddedIds) -> Result<()> {
        match update {
            Update::AssignUuid { uuid } => match self.table_uuid.replace(uuid.to_string()) {
                Some(old) if !old.eq_ignore_ascii_case(&uuid.to_string()) => {
                    return Err(Error::invalid("a table's UUID cannot change"));
                }
                _ => {}
            },
            Update::UpgradeFormatVersion { format_version } => {
                if !(self.format_version..=MAX_FORMAT_VERSION).contains(&format_version) {
                    return Err(Error::invalid(format!(
                        "cannot go from format version {} to {format_version}",
                        self.format_version
                    )));
                }
                self.format_version = format_version;
            }
            Update::SetLocation { location } => self.location = location.trim_end_matches('/').to_owned(),
            Update::SetProperties { updates } => self.properties.extend(updates),
            Update::RemoveProperties { removals } => self.properties.retain(|key, _| !removals.contains(key)),
            Update::AddSchema { schema, last_column_id } => {
                self.last_column_id = schema::index_fields(&schema)?
                    .into_keys()
                    .chain(last_column_id)
                    .fold(self.last_column_id, i64::max);
                added.schema = Some(SCHEMAS.add(&mut self.schemas, schema)?);
            }
            Update::SetCurrentSchema { schema_id } => {
                self.current_schema_id = SCHEMAS.resolve_id(&self.schemas, schema_id, added.schema)?
            }
            Update::RemoveSchemas { schema_ids } => {
                SCHEMAS.remove(&mut self.schemas, &schema_ids, self.current_schema_id)?
            }
            Update::AddSpec { spec } => added.spec = Some(self.add_spec(spec)?),
            Update::SetDefaultSpec { spec_id } => {
                self.default_spec_id = SPECS.resolve_id(&self.partition_specs, spec_id, added.spec)?
            }
            Update::RemovePartitionSpecs { spec_ids } => {
                SPECS.remove(&mut self.partition_specs, &spec_ids, self.default_spec_id)?
            }
            Update::AddSortOrder { sort_order } => {
                added.sort_order = Some(SORT_ORDERS.add(&mut self.sort_orders, sort_order)?)
            }
            Update::SetDefaultSortOrder { sort_order_id } => {
                self.default_sort_order_id =
                    SORT_ORDERS.resolve_id(&self.sort_orders, sort_order_id, added.sort_order)?;
            }
            Update::AddSnapshot { snapshot } => {
                added.snapshots.insert(snapshot.snapshot_id);
                self.add_snapshot(*snapshot)?;
            }
            Update::RemoveSnapshots { snapshot_ids } => self.remove_snapshots(&snapshot_ids),
            Update::ExpireSnapshots { snapshot_ids } => {
                match self.refs.iter().find(|(_, reference)| snapshot_ids.contains(&reference.snapshot_id)) {
                    Some((name, _)) => {
                        return Err(ErrorKind::Conflict
                            .with_cause(format!("{name} now points to a snapshot that was to expire")));
                    }
                    None => self.remove_snapshots(&snapshot_ids),
                }
            }
            Update::RestoreSnapshots { past } => self.merge_snapshots(*past),
            Update::SetSnapshotRef { ref_name, reference } => {
                if self.find_snapshot(reference.snapshot_id).is_none()
                    || (ref_name == MAIN_BRANCH && reference.kind == RefKind::Tag)
                {
                    return Err(Error::invalid(format!(
                        "cannot make {ref_name} a {} of snapshot {}",
                        reference.kind, reference.snapshot_id
                    )));
                }
                self.refs.insert(ref_name, reference);
            }
            Update::RemoveSnapshotRef { ref_name } => drop(self.refs.remove(&ref_name)),
            Update::SetStatistics { statistics } => {
                replace_statistics(&mut self.statistics, statistics.snapshot_id, Some(statistics))
            }
            Update::RemoveStatistics { snapshot_id } => replace_statistics(&mut self.statistics, snapshot_id, None),
            Update::SetPartitionStatistics { partition_statistics: file } => {
                replace_statistics(&mut self.partition_statistics, file.snapshot_id, Some(file))
            }
            Update::RemovePartitionStatistics { snapshot_id } => {
                replace_statistics(&mut self.partition_statistics, snapshot_id, None)
            }
            Update::AddEncryptionKey { encryption_key } => {
                if !self.encryption_keys.iter().any(|key| key["key-id"] == encryption_key["key-id"]) {
                    self.encryption_keys.push(encryption_key);
                }
            }
            Update::RemoveEncryptionKey { key_id } => self.encryption_keys.retain(|key| key["key-id"] != key_id),
            Update::AddViewVersion { .. } | Update::SetCurrentViewVersion { .. } => {
                return Err(Error::invalid("a table has no view versions"));
            }
        }
        self.current_snapshot_id = self.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        Ok(())
    }

    fn add_spec(&mut self, mut spec: Value) -> Result<i64> {
        for field in id_list::get_fields_mut(&mut spec) {
            let id = field.get("field-id").and_then(Value::as_i64).unwrap_or(self.last_partition_id.saturating_add(1));
            field.insert("field-id".into(), id.into());
            self.last_partition_id = self.last_partition_id.max(id);
        }
        SPECS.add(&mut self.partition_specs, spec)
    }

    fn add_snapshot(&mut self, mut snapshot: Snapshot) -> Result<()> {
        if self.find_snapshot(snapshot.snapshot_id).is_some() {
            return Err(Error::invalid(format!("snapshot {} exists already", snapshot.snapshot_id)));
        }
        if snapshot.manifest_list.is_none() && snapshot.manifests.is_none() {
            return Err(Error::invalid("a snapshot needs a manifest list"));
        }
        // A concurrent commit to another branch makes the snapshot stale. On `Conflict`, the client rebuilds it.
        let build_stale_error =
            |name: &str| ErrorKind::Conflict.with_cause(format!("the snapshot's {name} is behind the table's"));
        if self.format_version > 1 {
            let sequence_number = snapshot.sequence_number.unwrap_or(0);
            let last_sequence_number = self.last_sequence_number.unwrap_or(0);
            if sequence_number <= last_sequence_number && snapshot.parent_snapshot_id.is_some() {
                return Err(build_stale_error("sequence number"));
            }
            self.last_sequence_number = Some(sequence_number.max(last_sequence_number));
        } else {
            snapshot.sequence_number = None;
        }
        if self.format_version > 2 {
            let (Some(first_row_id), Some(row_count)) = (snapshot.first_row_id, snapshot.added_rows) else {
                return Err(Error::invalid("a snapshot of a v3 table needs first-row-id and added-rows"));
            };
            if first_row_id < self.next_row_id.unwrap_or(0) {
                return Err(build_stale_error("first row id"));
            }
            self.next_row_id = Some(first_row_id.saturating_add(row_count.max(0)));
        }
        self.snapshots.push(snapshot);
        Ok(())
    }

    pub fn remove_snapshots(&mut self, ids: &HashSet<i64>) {
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        self.refs.retain(|_, reference| !ids.contains(&reference.snapshot_id));
        self.statistics.retain(|file| !ids.contains(&file.snapshot_id));
        self.partition_statistics.retain(|file| !ids.contains(&file.snapshot_id));
        self.truncate_log_at_gap(|id| ids.contains(&id));
    }

    /// Time travel into a gap would resolve to the wrong snapshot, so all entries up to the last gap are removed.
    pub fn truncate_log_at_gap(&mut self, is_removed: impl Fn(i64) -> bool) {
        if let Some(gap) = self.snapshot_log.iter().rposition(|entry| is_removed(entry.snapshot_id)) {
            self.snapshot_log.drain(..=gap);
        }
    }

    fn append_snapshot_log_entry(&mut self, base: &Self, added: &AddedIds, now_ms: i64) {
        let Some(current) = self.current_snapshot().filter(|_| self.current_snapshot_id != base.current_snapshot_id)
        else {
            return;
        };
        // Engines expect time travel to a snapshot's own timestamp to find it, but the client's clock may be skewed.
        let plausible = base.last_updated_ms.max(now_ms - MAX_COMMIT_DELAY_MS)..=now_ms;
        let is_plausible = added.snapshots.contains(&current.snapshot_id) && plausible.contains(&current.timestamp_ms);
        let time = if is_plausible { current.timestamp_ms } else { now_ms };
        let timestamp_ms = self.snapshot_log.last().map_or(time, |last| last.timestamp_ms.max(time));
        self.snapshot_log.push(SnapshotLogEntry { snapshot_id: current.snapshot_id, timestamp_ms });
    }

    /// Readers reject a table whose default spec or sort order references a missing column.
    fn check_defaults(&self) -> Result<()> {
        let build_missing_error = |name: &str| Error::invalid(format!("the table needs a {name}"));
        let spec = self.default_spec().ok_or_else(|| build_missing_error("default partition spec"))?;
        let order = SORT_ORDERS
            .find(&self.sort_orders, self.default_sort_order_id)
            .ok_or_else(|| build_missing_error("default sort order"))?;
        match self.find_invalid_field(spec)?.or(self.find_invalid_field(order)?) {
            Some(field) => Err(Error::invalid(format!(
                "this partition or sort field has no transform or no column in the schema: {field}"
            ))),
            None => Ok(()),
        }
    }

    /// Adds the fields that the table's format version requires, and drops those that it forbids.
    fn normalize_for_format_version(&mut self) {
        if self.format_version == 1 {
            let spec = self.default_spec().map(|spec| spec["fields"].clone()).unwrap_or_default();
            let schema = self.current_schema().cloned().unwrap_or_default();
            self.other.extend([("schema".into(), schema), ("partition-spec".into(), spec)]);
        } else {
            self.other.retain(|key, _| key != "schema" && key != "partition-spec");
            self.last_sequence_number.get_or_insert(0);
        }
        if self.format_version > 2 {
            self.next_row_id.get_or_insert(0);
        }
    }
}

fn replace_statistics(files: &mut Vec<Statistics>, snapshot_id: i64, new: Option<Statistics>) {
    files.retain(|file| file.snapshot_id != snapshot_id);
    files.extend(new);
}
