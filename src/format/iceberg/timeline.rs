//! The sequence of states that readers saw.
//!
//! The snapshot log records neither schema changes nor the removal of the main branch, so the states come from the
//! metadata files in the metadata log. The snapshot log covers only the time before the oldest of those files.

use futures::{StreamExt, stream};
use serde::Deserialize;

use super::metadata::{SnapshotLogEntry, TableMetadata, nullable};
use super::metadata_file::read_json;
use super::state::TableState;
use crate::domain::{Error, ErrorKind, Hint, Location, MetadataIds, Result, Time, text};
use crate::format::build_no_version_error;
use crate::format::commit_times::{CommitTime, correct_commit_times};
use crate::format::compute::spawn_compute;
use crate::storage::TableFileReader;

const CONCURRENT_READS: usize = 16;

/// The fields of one metadata file that determine the table's state.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataVersion {
    last_updated_ms: i64,
    current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "nullable")]
    current_schema_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    default_spec_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    default_sort_order_id: i64,
    #[serde(default, deserialize_with = "nullable")]
    snapshot_log: Vec<SnapshotLogEntry>,
    #[serde(skip)]
    modified: Time,
}

impl MetadataVersion {
    fn get_state(&self) -> TableState {
        let metadata_ids = MetadataIds {
            schema: self.current_schema_id,
            spec: self.default_spec_id,
            order: self.default_sort_order_id,
        };
        TableState { snapshot_id: self.current_snapshot_id.filter(|id| *id != -1), metadata_ids: Some(metadata_ids) }
    }

    /// Whether `table` logs another time for this version's snapshot. Its log was then rewritten, and takes precedence.
    fn is_contradicted_by(&self, table: &TableMetadata) -> bool {
        self.snapshot_log.last().is_some_and(|own| {
            !table.snapshot_log.contains(own)
                && table.snapshot_log.iter().any(|entry| entry.snapshot_id == own.snapshot_id)
        })
    }

    /// The snapshot log entries that this version added to `previous`.
    fn get_new_log_entries(&self, previous: &Self) -> &[SnapshotLogEntry] {
        if self.get_state().snapshot_id.is_none_or(|id| Some(id) == previous.current_snapshot_id) {
            return &[];
        }
        let start = match previous.snapshot_log.last() {
            None => 0,
            Some(last) => {
                let index = self.snapshot_log.iter().rposition(|entry| entry == last);
                index.map_or(self.snapshot_log.len().saturating_sub(1), |index| index + 1)
            }
        };
        &self.snapshot_log[start..]
    }
}

/// Reads the table's metadata files back to the first one that is missing, and returns them oldest first.
pub async fn read_versions(
    files: &TableFileReader,
    table: &TableMetadata,
    current: &Location,
) -> Result<Vec<MetadataVersion>> {
    let read_version = async |location: Location| -> Result<MetadataVersion> {
        let (json, file) = futures::try_join!(read_json(files, &location), files.head(&location))?;
        let parse = move || serde_json::from_slice(&json).map_err(|error| ErrorKind::Damaged.with_cause(error));
        Ok(MetadataVersion { modified: file.modified, ..spawn_compute(parse).await? })
    };
    let previous = table.metadata_log.iter().rev().map_while(|entry| entry.metadata_file.parse().ok());
    let reads: Vec<_> = [current.clone()].into_iter().chain(previous).map(read_version).collect();
    let mut reads = stream::iter(reads).buffered(CONCURRENT_READS);
    let mut versions = Vec::new();
    while let Some(read) = reads.next().await {
        match read {
            Ok(version) if version.is_contradicted_by(table) && !versions.is_empty() => break,
            Ok(version) => versions.push(version),
            Err(error) if error.is(ErrorKind::Failed) || versions.is_empty() => return Err(error),
            Err(_) => break,
        }
    }
    versions.reverse();
    Ok(versions)
}

/// The moment at which a state became current.
pub struct Transition {
    pub time: Time,
    pub state: TableState,
    /// The main branch may have been removed before the next transition, and no remaining file records it.
    may_end_early: bool,
}

/// Transitions in commit order. The snapshots of one commit share its time, so only the last was ever current.
pub struct Timeline(pub Vec<Transition>);

fn to_time(milliseconds: i64) -> Time {
    Time::from_timestamp_millis(milliseconds).unwrap_or_default()
}

impl Transition {
    fn new(time: Time, state: TableState) -> Self {
        Self { time, state, may_end_early: false }
    }

    fn from_log_entry(entry: &SnapshotLogEntry) -> Self {
        Self::new(to_time(entry.timestamp_ms), TableState { snapshot_id: Some(entry.snapshot_id), metadata_ids: None })
    }
}

impl Timeline {
    pub fn new(table: &TableMetadata, versions: &[MetadataVersion], now: Time) -> Self {
        let Some(oldest) = versions.first() else { return Self(Vec::new()) };
        let mut new_entries: Vec<&[SnapshotLogEntry]> = vec![&[]];
        new_entries.extend(versions.array_windows().map(|[previous, version]| version.get_new_log_entries(previous)));
        // Engines use the snapshot log for time travel, so its timestamp is preferred.
        let get_commit_time = |(version, entries): (&MetadataVersion, &&[SnapshotLogEntry])| CommitTime {
            recorded: to_time(entries.last().map_or(version.last_updated_ms, |entry| entry.timestamp_ms)),
            modified: version.modified,
        };
        let commit_times: Vec<_> = versions.iter().zip(&new_entries).map(get_commit_time).collect();
        let times = correct_commit_times(&commit_times, now);

        // A run adds the source's history to a backup in one commit, and each snapshot keeps the source's time.
        let is_backup = table.is_backup();
        let mut transitions = list_logged_transitions(table, oldest);
        let logged_count = transitions.len();
        for ((version, entries), time) in versions.iter().zip(new_entries).zip(times) {
            for entry in entries.split_last().map_or(&[][..], |(_, intermediate)| intermediate) {
                let logged = Transition::from_log_entry(entry);
                transitions.push(if is_backup { logged } else { Transition { time, ..logged } });
            }
            if transitions.last().is_none_or(|last| last.state != version.get_state()) {
                transitions.push(Transition::new(time, version.get_state()));
            }
        }
        // These logged times have no metadata file to correct them, so they are only clamped to the next commit's time.
        let first_file_time = transitions.get(logged_count).map(|transition| transition.time).filter(|_| !is_backup);
        for transition in &mut transitions[..logged_count] {
            transition.time = first_file_time.map_or(transition.time, |time| time.min(transition.time));
        }
        Self(transitions)
    }

    /// The snapshot log need not be ordered by time, so this takes the latest time that is not after `time`.
    pub fn find_state_at(&self, time: Time) -> Result<TableState> {
        let earlier = self.0.iter().filter(|transition| transition.time <= time);
        let transition =
            earlier.max_by_key(|transition| transition.time).ok_or_else(|| build_no_version_error(time))?;
        if transition.may_end_early {
            let time = text::format_exact_time(time);
            let version = transition.state;
            let message = format!(
                "the table was replaced after version {version}, and the metadata files that tell its state at {time} are gone"
            );
            return Err(Error::refused(message).with_hint(Hint::NameVersion { version: version.to_string() }));
        }
        Ok(transition.state)
    }
}

/// The transitions up to the `oldest` readable metadata file.
fn list_logged_transitions(table: &TableMetadata, oldest: &MetadataVersion) -> Vec<Transition> {
    let log = table.get_contiguous_snapshot_log();
    let entries = match log.iter().rposition(|entry| Some(entry) == oldest.snapshot_log.last()) {
        Some(index) => &log[..=index],
        None => oldest.snapshot_log.last().map_or(&[][..], std::slice::from_ref),
    };
    let is_replacement = |entry: &SnapshotLogEntry| {
        table.find_snapshot(entry.snapshot_id).is_some_and(|snapshot| snapshot.parent_snapshot_id.is_none())
    };
    let mut transitions = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let may_end_early = match entries.get(index + 1) {
            Some(next) => {
                is_replacement(next) && !entries[..index].iter().any(|seen| seen.snapshot_id == next.snapshot_id)
            }
            None => oldest.get_state().snapshot_id.is_none(),
        };
        let may_end_early = may_end_early && !table.is_backup();
        transitions.push(Transition { may_end_early, ..Transition::from_log_entry(entry) });
    }
    transitions
}
