//! Lists a table's versions and its changes.

use std::collections::{HashMap, HashSet};

use chrono::DateTime;

use super::RUN_TAG_PREFIX;
use super::metadata::{Snapshot, SnapshotLogEntry, TableMetadata};
use super::timeline::{Timeline, Transition};
use crate::format::Version;

const WRITER_KEYS: [&str; 7] =
    ["engine-name", "engine-version", "spark.app.id", "app-id", "flink.job-id", "trino_query_id", "trino_user"];

impl TableMetadata {
    pub fn list_versions(&self) -> Vec<Version> {
        let version = |snapshot: &Snapshot| {
            let mut writer: Vec<&str> =
                WRITER_KEYS.iter().filter_map(|key| snapshot.summary.get(*key)).map(String::as_str).collect();
            writer.dedup();
            let is_metric =
                |key: &str| ["added-", "deleted-", "removed-", "changed-"].iter().any(|prefix| key.starts_with(prefix));
            Version {
                version: snapshot.snapshot_id.to_string(),
                timestamp: DateTime::from_timestamp_millis(snapshot.timestamp_ms).unwrap_or_default(),
                operation: snapshot.summary.get("operation").cloned().unwrap_or_default(),
                writer: (!writer.is_empty()).then(|| writer.join(" ")),
                rows: snapshot.get_summary_count("total-records"),
                files: snapshot
                    .get_summary_count("total-data-files")
                    .map(|data| data + snapshot.get_summary_count("total-delete-files").unwrap_or(0)),
                bytes: snapshot.get_summary_count("total-files-size"),
                metrics: snapshot
                    .summary
                    .iter()
                    .filter(|(key, _)| is_metric(key))
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
                refs: self
                    .refs
                    .iter()
                    .filter(|(_, reference)| reference.snapshot_id == snapshot.snapshot_id)
                    .map(|(name, _)| name.clone())
                    .collect(),
                current: self.current_snapshot_id == Some(snapshot.snapshot_id),
                readable: true,
            }
        };
        let mut snapshots: Vec<&Snapshot> = self.snapshots.iter().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        snapshots.into_iter().rev().map(version).collect()
    }

    /// The snapshot log after its last gap. PyIceberg's expiry removes entries from the middle of the log, and time
    /// travel into such a gap would resolve to the preceding entry.
    pub fn get_contiguous_snapshot_log(&self) -> &[SnapshotLogEntry] {
        let snapshots: HashMap<i64, &Snapshot> =
            self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        // Gaps between a backup's runs are intentional.
        let run_snapshot_ids: HashSet<i64> = self
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with(RUN_TAG_PREFIX))
            .map(|(_, tag)| tag.snapshot_id)
            .collect();
        let is_gap = |entries: &[SnapshotLogEntry]| {
            let [Some(before), Some(after)] = [0, 1].map(|index| snapshots.get(&entries[index].snapshot_id)) else {
                return true;
            };
            // A snapshot without a parent may be a table replacement, which is a gap only if it skips a sequence
            // number.
            let skips_sequence_number =
                after.sequence_number > before.sequence_number.map(|number| number.saturating_add(1));
            let has_missing_parent =
                after.parent_snapshot_id.map_or(skips_sequence_number, |parent| !snapshots.contains_key(&parent));
            has_missing_parent
                && after.timestamp_ms > before.timestamp_ms
                && !run_snapshot_ids.contains(&before.snapshot_id)
        };
        &self.snapshot_log[self.snapshot_log.windows(2).rposition(is_gap).map_or(0, |gap| gap + 1)..]
    }

    pub fn is_backup(&self) -> bool {
        self.refs.keys().any(|name| name.starts_with(RUN_TAG_PREFIX))
    }

    /// All snapshots and each transition to no snapshot, newest first.
    pub fn list_history(&self, timeline: &Timeline) -> Vec<Version> {
        let mut versions = self.list_versions();
        let mut commit_times = HashMap::new();
        for transition in timeline.0.iter().rev() {
            commit_times.extend(transition.state.snapshot_id.map(|id| (id.to_string(), transition.time)));
        }
        // A published branch snapshot keeps its own, earlier time; only a skewed time is later than the commit.
        for version in &mut versions {
            version.timestamp =
                commit_times.get(&version.version).map_or(version.timestamp, |time| version.timestamp.min(*time));
        }

        let is_emptied = |[before, after]: &&[Transition; 2]| {
            before.state.snapshot_id.is_some() && after.state.snapshot_id.is_none()
        };
        let mut is_current = self.current_snapshot_id.is_none();
        for [_, emptied] in timeline.0.array_windows().filter(is_emptied).rev() {
            let index = versions.iter().position(|version| version.timestamp <= emptied.time).unwrap_or(versions.len());
            versions
                .insert(index, Version { current: std::mem::take(&mut is_current), ..describe_empty_state(emptied) });
        }
        versions
    }

    /// Each transition since the last expired snapshot, newest first. Writes to other branches are excluded.
    pub fn list_changes(&self, timeline: &Timeline) -> Vec<Version> {
        let versions: HashMap<String, Version> =
            self.list_versions().into_iter().map(|version| (version.version.clone(), version)).collect();
        let mut seen_snapshots = HashSet::new();
        let mut changes = Vec::new();
        let mut previous: Option<&Transition> = None;
        for transition in timeline.0.iter().skip_while(|transition| transition.state.snapshot_id.is_none()) {
            let state = transition.state;
            let same_snapshot =
                previous.replace(transition).filter(|before| before.state.snapshot_id == state.snapshot_id);
            let mut change = match state.snapshot_id.map(|id| versions.get(&id.to_string())) {
                None => describe_empty_state(transition),
                Some(Some(version)) => Version { timestamp: transition.time, ..version.clone() },
                Some(None) => {
                    changes.clear();
                    continue;
                }
            };
            match same_snapshot {
                // The snapshot log has this snapshot too, without its schema.
                Some(before) if before.state.metadata_ids.is_none() => continue,
                Some(_) => {
                    change = Version { version: state.to_string(), operation: "alter".into(), writer: None, ..change };
                    change.metrics.clear();
                }
                None if state.snapshot_id.is_some_and(|id| !seen_snapshots.insert(id)) => {
                    (change.operation, change.writer) = ("rollback".into(), None);
                }
                None => {}
            }
            changes.push(change);
        }
        changes.reverse();
        changes
    }
}

fn describe_empty_state(transition: &Transition) -> Version {
    Version {
        version: transition.state.to_string(),
        timestamp: transition.time,
        operation: "reset".into(),
        rows: Some(0),
        files: Some(0),
        bytes: Some(0),
        readable: true,
        ..Version::default()
    }
}
