//! Stores a backup's runs incrementally, because every `metaData` action repeats the whole backup property.
//!
//! A property with a [`RunRange`] lists only the latest run, and adds it to the runs of the preceding commits. A property
//! without one lists all runs, and replaces them.

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::action::ActionDetail;
use super::log::Log;
use super::state::State;
use crate::domain::{BackupRun, ErrorKind, Properties, Result};
use crate::format::{BACKUP_PROPERTY, BackupRuns};

/// Bounds the memory for commits that are being read.
const MAX_CONCURRENT_COMMITS: usize = 16;

/// The parsed value of `BACKUP_PROPERTY`.
#[derive(Serialize, Deserialize)]
struct BackupProperty {
    runs: Vec<BackupRun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run_range: Option<RunRange>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

/// The runs that are recorded in the commits from `oldest_version` on.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct RunRange {
    oldest_version: u64,
    count: usize,
}

impl BackupProperty {
    fn from_metadata(metadata: &Value) -> Option<Self> {
        serde_json::from_str(metadata["configuration"][BACKUP_PROPERTY].as_str()?).ok()
    }

    fn get_run_range(&self) -> Option<RunRange> {
        self.run_range
            .or_else(|| Some(RunRange { oldest_version: parse_version(self.runs.first()?)?, count: self.runs.len() }))
    }
}

fn parse_version(run: &BackupRun) -> Option<u64> {
    run.version.as_ref()?.parse().ok()
}

/// Replaces the list of runs in `properties` with its last run and a range. `select_range` receives the range of that
/// list and the range in `previous`, and returns `None` to keep the list.
fn compact_runs(
    properties: &mut Properties,
    previous: &State,
    select_range: impl FnOnce(RunRange, Option<RunRange>) -> Option<RunRange>,
) -> Option<()> {
    let json = properties.get_mut(BACKUP_PROPERTY)?;
    let mut property: BackupProperty = serde_json::from_str(json).ok()?;
    let previous_range = BackupProperty::from_metadata(&previous.metadata).and_then(|old| old.get_run_range());
    property.run_range = Some(select_range(property.get_run_range()?, previous_range)?);
    property.runs = Vec::from_iter(property.runs.pop());
    *json = serde_json::to_string(&property).ok()?;
    Some(())
}

/// For a commit of a backup run. The range still counts runs whose commits are lost, so that verification reports them.
pub fn compact_runs_for_clone(properties: &mut Properties, previous: &State, adds_run: bool) {
    compact_runs(properties, previous, |range, previous_range| {
        Some(previous_range.map_or(range, |previous_range| RunRange {
            oldest_version: previous_range.oldest_version.min(range.oldest_version),
            count: range.count.max(previous_range.count.saturating_add(adds_run.into())),
        }))
    });
}

/// For a property change. Only a prune is stored as a range: a recovery may list runs that no range describes.
pub fn compact_runs_if_pruned(properties: &mut Properties, previous: &State) {
    compact_runs(properties, previous, |range, previous_range| {
        (range.oldest_version > previous_range?.oldest_version).then_some(range)
    });
}

/// `None` if `state` has no backup property.
pub async fn load_runs(log: &Log, state: &State) -> Result<Option<BackupRuns>> {
    let Some(current) = BackupProperty::from_metadata(&state.metadata) else { return Ok(None) };
    let Some(range) = current.run_range else { return Ok(Some(BackupRuns { runs: current.runs, lost_count: 0 })) };
    let log = log.with_detail(ActionDetail::Removals);
    let reads: Vec<_> = log
        .commits
        .iter()
        .filter(|(version, _)| (range.oldest_version..=state.version).contains(version))
        .map(|(_, file)| log.read_actions(&file.location))
        .collect();
    let mut commits = stream::iter(reads).buffered(MAX_CONCURRENT_COMMITS);
    let mut runs = Vec::new();
    while let Some(result) = commits.next().await {
        let actions = match result {
            // The runs after a checkpoint must stay restorable without the commits before it.
            Err(error) if matches!(error.kind, ErrorKind::NoSuchFile | ErrorKind::Damaged) => continue,
            actions => actions?,
        };
        let metadata = actions.into_iter().find_map(|action| action.meta_data);
        let Some(property) = metadata.and_then(|metadata| BackupProperty::from_metadata(&metadata)) else { continue };
        if property.run_range.is_none() {
            runs.clear();
        }
        runs.extend(property.runs);
    }
    runs.extend(current.runs);
    runs.retain(|run| parse_version(run) >= Some(range.oldest_version));
    runs.sort_by_key(parse_version);
    runs.dedup_by_key(|run| parse_version(run));
    Ok(Some(BackupRuns { lost_count: range.count.saturating_sub(runs.len()), runs }))
}
