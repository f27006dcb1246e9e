//! Pins: tags that protect snapshots from an engine's expiry.

use std::collections::{BTreeSet, HashSet};

use super::metadata::{RefKind, Reference, Snapshot, TableMetadata};
use super::{Commit, MetadataFile, Update};
use crate::domain::EntryId;

/// Pins the snapshot before a partition drop.
pub const PARTITION_PIN_PREFIX: &str = "lakebin-pin-";
/// Java's `expireSnapshots()` deletes the files that an expiring snapshot marks as deleted, even if they were added
/// again, unless the table has a second ref. After recovery, the pin is therefore kept under this prefix until that
/// snapshot expires.
pub const RECOVERED_PIN_PREFIX: &str = "lakebin-recovered-";
/// Pins the snapshots adjacent to expired ones, because they share files.
pub const EXPIRY_PIN_PREFIX: &str = "lakebin-expiry-";
/// The summary key under which a partition drop's snapshot stores the entry id.
pub const DROP_ENTRY_ID_KEY: &str = "lakebin.dropped-partition";

/// The same for the snapshot that recovers the partition.
pub const RECOVERY_ENTRY_ID_KEY: &str = "lakebin.recovered-partition";

pub fn build_pin(snapshot_id: i64) -> Reference {
    Reference { max_ref_age_ms: Some(i64::MAX), ..Reference::new(RefKind::Tag, snapshot_id) }
}

pub fn build_pin_update(ref_name: String, snapshot_id: i64) -> Update {
    Update::SetSnapshotRef { ref_name, reference: build_pin(snapshot_id) }
}

impl TableMetadata {
    /// Whether the ref `name` is a pin that is still required.
    pub fn is_needed_pin(&self, name: &str) -> bool {
        name.starts_with(PARTITION_PIN_PREFIX)
            || name.starts_with(EXPIRY_PIN_PREFIX)
            || self.find_drop_snapshot(name).is_some()
    }

    /// For a recovered partition's pin, the snapshot that dropped the partition.
    pub fn find_drop_snapshot(&self, pin: &str) -> Option<i64> {
        let entry_id = pin.strip_prefix(RECOVERED_PIN_PREFIX)?;
        let is_drop = |snapshot: &&Snapshot| snapshot.summary.get(DROP_ENTRY_ID_KEY).is_some_and(|id| id == entry_id);
        self.snapshots.iter().find(is_drop).map(|snapshot| snapshot.snapshot_id)
    }

    /// Pins each remaining parent and child of the `expired` snapshots. A file that an expired snapshot shares with
    /// any remaining one is in one of those.
    pub fn build_expiry_pins(&self, expired: &HashSet<i64>, entry_id: &EntryId) -> Vec<Update> {
        let existing: HashSet<i64> = self.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        let edges = self.snapshots.iter().filter_map(|child| Some([child.parent_snapshot_id?, child.snapshot_id]));
        let neighbors = edges.filter(|edge| edge.iter().any(|id| expired.contains(id))).flatten();
        let boundary: BTreeSet<i64> = neighbors.filter(|id| existing.contains(id) && !expired.contains(id)).collect();
        boundary
            .into_iter()
            .enumerate()
            .map(|(index, id)| build_pin_update(format!("{EXPIRY_PIN_PREFIX}{entry_id}-{index}"), id))
            .collect()
    }

    /// Removes the expiry pins of all entries except `entry_ids`. `None` if there are none.
    pub fn release_expiry_pins(&self, entry_ids: &[EntryId]) -> Option<Commit> {
        let is_released = |name: &&String| {
            let entry_id = name.strip_prefix(EXPIRY_PIN_PREFIX).and_then(|rest| rest.split('-').next());
            entry_id.is_some_and(|id| !entry_ids.iter().any(|retained_id| retained_id.as_str() == id))
        };
        let released = self.refs.keys().filter(is_released);
        let updates: Vec<_> = released.map(|name| Update::RemoveSnapshotRef { ref_name: name.clone() }).collect();
        (!updates.is_empty()).then(|| Commit::from_updates(updates))
    }
}

impl MetadataFile {
    /// The name of a required pin that `next` changes or removes.
    pub fn find_changed_pin<'a>(&'a self, next: &'a Self) -> Option<&'a String> {
        let before = self.table().ok()?;
        let after = next.table().ok()?;
        before
            .refs
            .keys()
            .chain(after.refs.keys())
            .find(|name| before.is_needed_pin(name) && before.refs.get(*name) != after.refs.get(*name))
    }
}
