//! Selects snapshots to expire, and merges expired snapshots back into a table.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::id_list::{SCHEMAS, SPECS};
use super::metadata::{MAIN_BRANCH, RefKind, Reference, Snapshot, TableMetadata};
use super::pins::{EXPIRY_PIN_PREFIX, PARTITION_PIN_PREFIX, RECOVERED_PIN_PREFIX};
use super::{Commit, MetadataFile, RUN_TAG_PREFIX, Requirement, Update, flink};
use crate::domain::{Error, Note, Period, Result, Time};
use crate::format::ExpireSnapshotsOptions;

/// Java's default for `history.expire.max-snapshot-age-ms`.
const DEFAULT_MAX_SNAPSHOT_AGE: Period = Period::days(5);

/// The snapshots and refs that an expiry removes, with notes on the exceptions to the retention.
#[derive(Default)]
pub struct ExpiredSnapshots {
    pub snapshots: HashSet<i64>,
    pub refs: Vec<String>,
    pub notes: Vec<Note>,
}

struct SnapshotTree<'a>(HashMap<i64, &'a Snapshot>);

impl<'a> SnapshotTree<'a> {
    fn new(table: &'a TableMetadata) -> Self {
        Self(table.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect())
    }

    /// Yields `head` and its ancestors. Terminates even if corrupt metadata has a cycle.
    fn iter_ancestors(&self, head: i64) -> impl Iterator<Item = &'a Snapshot> {
        let parent = |child: &&Snapshot| self.0.get(&child.parent_snapshot_id?).copied();
        std::iter::successors(self.0.get(&head).copied(), parent).take(self.0.len())
    }
}

impl TableMetadata {
    /// Whether the current snapshot or one of its ancestors satisfies `predicate`.
    pub fn has_current_ancestor(&self, predicate: impl Fn(&Snapshot) -> bool) -> bool {
        self.current_snapshot_id.is_some_and(|head| SnapshotTree::new(self).iter_ancestors(head).any(predicate))
    }
}

/// Weak pins protect only against an engine's expiry. lakebin's expiry moves the files to the bin, so it may remove
/// them.
fn is_weak_pin(ref_name: &str) -> bool {
    ref_name.starts_with(RECOVERED_PIN_PREFIX) || ref_name.starts_with(EXPIRY_PIN_PREFIX)
}

impl MetadataFile {
    /// A snapshot that `next` lacks and that was the head of a branch at `cutoff` or later.
    pub fn find_recent_removed_snapshot(&self, next: &Self, cutoff: Time) -> Option<i64> {
        let table = self.table().ok()?;
        let cutoff_ms = cutoff.timestamp_millis();
        let is_recent = |milliseconds: i64| milliseconds >= cutoff_ms;
        let branches = table.refs.values().filter(|reference| reference.kind == RefKind::Branch);
        let mut recent: HashSet<i64> = branches.map(|branch| branch.snapshot_id).collect();
        // The last entry counts even if the main branch has been removed since.
        recent.extend(table.snapshot_log.last().map(|entry| entry.snapshot_id));
        let superseded = table.snapshot_log.array_windows().filter(|[_, successor]| is_recent(successor.timestamp_ms));
        recent.extend(superseded.map(|[entry, _]| entry.snapshot_id));
        for snapshot in table.snapshots.iter().filter(|snapshot| is_recent(snapshot.timestamp_ms)) {
            recent.extend(snapshot.parent_snapshot_id.into_iter().chain([snapshot.snapshot_id]));
        }
        let remaining = SnapshotTree::new(next.table().ok()?).0;
        table
            .snapshots
            .iter()
            .map(|snapshot| snapshot.snapshot_id)
            .find(|id| recent.contains(id) && !remaining.contains_key(id))
    }
}

impl TableMetadata {
    /// The spec's rules for expiry: each ref's own retention first, then the caller's, then the table's.
    pub fn select_expired_by_age(&self, options: &ExpireSnapshotsOptions, now: Time) -> Result<ExpiredSnapshots> {
        let parse_property = |name: &str| {
            let value = self.properties.get(&format!("history.expire.{name}"));
            value
                .map(|text| {
                    text.trim()
                        .parse::<i64>()
                        .map_err(|_| Error::invalid(format!("the property history.expire.{name} is not a number")))
                })
                .transpose()
        };
        let default_age_ms = options
            .older_than
            .map(|period| period.to_delta().num_milliseconds())
            .or(parse_property("max-snapshot-age-ms")?)
            .unwrap_or(DEFAULT_MAX_SNAPSHOT_AGE.to_delta().num_milliseconds());
        let default_count =
            options.retain_last.map(i64::from).or(parse_property("min-snapshots-to-keep")?).unwrap_or(1);
        let default_ref_age_ms = parse_property("max-ref-age-ms")?;
        let tree = SnapshotTree::new(self);
        let get_age_ms = |snapshot: &Snapshot| now.timestamp_millis().saturating_sub(snapshot.timestamp_ms);
        let mut expired = ExpiredSnapshots::default();
        let mut retained_ids = HashSet::new();
        let mut branch_ancestors = HashSet::new();
        for (name, reference) in self.refs.iter().filter(|(name, _)| !is_weak_pin(name)) {
            let max_age_ms = reference
                .max_ref_age_ms
                .or(default_ref_age_ms)
                .filter(|_| name != MAIN_BRANCH && !name.starts_with(PARTITION_PIN_PREFIX));
            if tree
                .0
                .get(&reference.snapshot_id)
                .zip(max_age_ms)
                .is_some_and(|(head, max_age_ms)| get_age_ms(head) > max_age_ms)
            {
                expired.notes.push(Note::RefExpires { name: name.to_string(), kind: reference.kind.to_string() });
                expired.refs.push(name.clone());
                continue;
            }
            retained_ids.insert(reference.snapshot_id);
            if reference.kind == RefKind::Branch {
                let min_count = reference.min_snapshots_to_keep.unwrap_or(default_count);
                let max_age_ms = reference.max_snapshot_age_ms.unwrap_or(default_age_ms);
                retained_ids.extend(
                    (0..)
                        .zip(tree.iter_ancestors(reference.snapshot_id))
                        .take_while(|(index, snapshot)| *index < min_count || get_age_ms(snapshot) <= max_age_ms)
                        .map(|(_, snapshot)| snapshot.snapshot_id),
                );
                branch_ancestors
                    .extend(tree.iter_ancestors(reference.snapshot_id).map(|snapshot| snapshot.snapshot_id));
            }
        }
        let is_retained = |snapshot: &Snapshot| {
            retained_ids.contains(&snapshot.snapshot_id)
                || (!branch_ancestors.contains(&snapshot.snapshot_id) && get_age_ms(snapshot) <= default_age_ms)
        };
        expired.snapshots = self
            .snapshots
            .iter()
            .filter(|snapshot| !is_retained(snapshot))
            .map(|snapshot| snapshot.snapshot_id)
            .collect();
        self.retain_protected_snapshots(&mut expired, now)?;
        Ok(expired)
    }

    /// For a backup: selects the runs whose tags are not in `retained_tags`, and the history before them.
    pub fn select_expired_runs(&self, retained_tags: &[String]) -> ExpiredSnapshots {
        let (expired_refs, retained_refs): (Vec<_>, Vec<_>) =
            self.refs.iter().partition(|(name, _)| name.starts_with(RUN_TAG_PREFIX) && !retained_tags.contains(name));
        let (pins, retained_refs): (Vec<_>, Vec<_>) =
            retained_refs.into_iter().partition(|(name, _)| is_weak_pin(name));
        let referenced_ids: HashSet<i64> = retained_refs.iter().map(|(_, reference)| reference.snapshot_id).collect();
        let cutoff_ms = expired_refs
            .iter()
            .filter_map(|(_, reference)| Some(self.find_snapshot(reference.snapshot_id)?.timestamp_ms))
            .max();
        let old = self.snapshots.iter().filter(|snapshot| Some(snapshot.timestamp_ms) <= cutoff_ms);
        let snapshots = old.map(|snapshot| snapshot.snapshot_id).filter(|id| !referenced_ids.contains(id)).collect();
        let mut expired = ExpiredSnapshots {
            snapshots,
            refs: expired_refs.into_iter().map(|(name, _)| name.clone()).collect(),
            notes: Vec::new(),
        };
        self.resolve_weak_pins(pins, &mut expired);
        expired
    }

    /// Removes from `expired` the snapshots that Flink, refs and pins need, and adds the pins that are obsolete.
    pub fn retain_protected_snapshots(&self, expired: &mut ExpiredSnapshots, now: Time) -> Result<()> {
        // Flink traverses from the branch head to its last commit, so that ancestry must have no gap.
        let tree = SnapshotTree::new(self);
        let retained_refs: Vec<_> = self.refs.iter().filter(|(name, _)| !expired.refs.contains(name)).collect();
        for (_, branch) in retained_refs.iter().filter(|(_, reference)| reference.kind == RefKind::Branch) {
            let ancestry: Vec<&Snapshot> = tree.iter_ancestors(branch.snapshot_id).collect();
            let Some(last_commit) = self.find_oldest_flink_commit(&ancestry, now)? else { continue };
            if ancestry[..=last_commit]
                .iter()
                .filter(|snapshot| expired.snapshots.remove(&snapshot.snapshot_id))
                .count()
                > 0
            {
                let id = ancestry[last_commit].snapshot_id;
                expired
                    .notes
                    .push(Note::FlinkCheckpointStays { snapshot_id: id, key: flink::CHECKPOINT_ID.to_string() });
            }
        }
        let (pins, others): (Vec<_>, Vec<_>) = retained_refs.into_iter().partition(|(name, _)| is_weak_pin(name));
        for (name, reference) in others {
            expired.snapshots.remove(&reference.snapshot_id);
            expired.notes.extend(name.strip_prefix(PARTITION_PIN_PREFIX).map(|entry_id| Note::PinnedSnapshotStays {
                entry_id: entry_id.to_string(),
                snapshot_id: reference.snapshot_id,
            }));
        }
        self.resolve_weak_pins(pins, expired);
        Ok(())
    }

    /// Retains the snapshots of the `pins` that still protect a file. Other pins expire with their snapshots.
    fn resolve_weak_pins(&self, mut pins: Vec<(&String, &Reference)>, expired: &mut ExpiredSnapshots) {
        let tree = SnapshotTree::new(self);
        // A retained pin may retain the snapshot that dropped another partition, so iterate to a fixed point.
        while let Some(index) = pins.iter().position(|(name, _)| self.is_weak_pin_required(name, &tree, expired)) {
            expired.snapshots.remove(&pins.remove(index).1.snapshot_id);
        }
        // A pin is removed only together with its snapshot, so that recovering this expiry restores it.
        pins.retain(|(_, reference)| expired.snapshots.contains(&reference.snapshot_id));
        expired.refs.extend(pins.into_iter().map(|(name, _)| name.clone()));
    }

    /// A recovered partition's pin is required while both the dropping snapshot and a snapshot that may reference the
    /// files again are retained.
    fn is_weak_pin_required(&self, pin: &str, tree: &SnapshotTree, expired: &ExpiredSnapshots) -> bool {
        let Some(drop_snapshot_id) =
            self.find_drop_snapshot(pin).filter(|drop_snapshot_id| !expired.snapshots.contains(drop_snapshot_id))
        else {
            return false;
        };
        let drop_ancestors: HashSet<i64> =
            tree.iter_ancestors(drop_snapshot_id).map(|snapshot| snapshot.snapshot_id).collect();
        tree.0.keys().any(|id| !expired.snapshots.contains(id) && !drop_ancestors.contains(id))
    }

    /// The commit tolerates concurrent appends, but fails if a new ref points to an expired snapshot.
    pub fn build_expire_commit(&self, expired: &ExpiredSnapshots) -> Commit {
        let require_unchanged = |name: &String| Requirement::Ref {
            name: name.clone(),
            snapshot_id: self.refs.get(name).map(|reference| reference.snapshot_id),
        };
        let mut updates: Vec<Update> =
            expired.refs.iter().map(|name| Update::RemoveSnapshotRef { ref_name: name.clone() }).collect();
        updates.push(Update::ExpireSnapshots { snapshot_ids: expired.snapshots.clone() });
        Commit {
            requirements: expired
                .refs
                .iter()
                .map(require_unchanged)
                .chain(self.table_uuid.clone().map(|uuid| Requirement::Uuid { uuid }))
                .collect(),
            updates,
        }
    }

    /// A copy with only the snapshots `ids`, no main branch, and the complete snapshot log.
    pub fn with_only_snapshots(&self, ids: &HashSet<i64>) -> Self {
        let mut subset = Self { current_snapshot_id: None, metadata_log: Vec::new(), ..self.clone() };
        subset.snapshots.retain(|snapshot| ids.contains(&snapshot.snapshot_id));
        subset.refs.retain(|name, reference| name != MAIN_BRANCH && ids.contains(&reference.snapshot_id));
        subset.statistics.retain(|file| ids.contains(&file.snapshot_id));
        subset.partition_statistics.retain(|file| ids.contains(&file.snapshot_id));
        subset
    }

    /// Merges the snapshots of `past`, with their schemas, specs, statistics, refs and snapshot log entries.
    pub fn merge_snapshots(&mut self, mut past: Self) {
        let existing_ids: HashSet<i64> = self.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        past = past.with_only_snapshots(
            &past
                .snapshots
                .iter()
                .map(|snapshot| snapshot.snapshot_id)
                .filter(|id| !existing_ids.contains(id))
                .collect(),
        );
        self.snapshots.extend(past.snapshots);
        self.snapshots.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
        self.statistics.extend(past.statistics);
        self.partition_statistics.extend(past.partition_statistics);
        for (kind, items, past_items) in
            [(SCHEMAS, &mut self.schemas, past.schemas), (SPECS, &mut self.partition_specs, past.partition_specs)]
        {
            let absent: Vec<_> = past_items
                .into_iter()
                .filter(|item| kind.get_id(item).is_some_and(|id| kind.find(items, id).is_none()))
                .collect();
            items.extend(absent);
        }
        past.refs.retain(|name, _| !name.starts_with(PARTITION_PIN_PREFIX));
        self.refs = past.refs.into_iter().chain(std::mem::take(&mut self.refs)).collect::<BTreeMap<_, _>>();

        let logged: HashSet<_> =
            self.snapshot_log.iter().map(|entry| (entry.snapshot_id, entry.timestamp_ms)).collect();
        past.snapshot_log.retain(|entry| !logged.contains(&(entry.snapshot_id, entry.timestamp_ms)));
        self.snapshot_log.splice(..0, past.snapshot_log);
        self.snapshot_log.sort_by_key(|entry| entry.timestamp_ms);
        let existing_ids: HashSet<i64> = self.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        self.truncate_log_at_gap(|id| !existing_ids.contains(&id));
    }
}
