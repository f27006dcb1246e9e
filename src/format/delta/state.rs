//! Replays a Delta log into the table's state at one version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::action::{Action, Add, FileAction};
use super::log::Log;
use crate::domain::{Properties, Result, Time};
use crate::storage::PARALLEL_REQUESTS;

/// A Delta table at one version. `active` and `tombstones` are keyed by [`FileAction::build_key`].
#[derive(Clone, Default)]
pub struct State {
    pub version: u64,
    /// The commit time of `version`.
    pub time: Time,
    pub protocol: Value,
    pub metadata: Value,
    pub domains: BTreeMap<String, Value>,
    /// The last committed batch version of each idempotent writer, by application id.
    pub transactions: BTreeMap<String, i64>,
    pub active: HashMap<String, Arc<Add>>,
    /// Removed files and change data files, each with the last time in milliseconds at which a version referenced it.
    pub tombstones: HashMap<String, (FileAction, i64)>,
}

/// One commit's effect on the active files.
#[derive(Default)]
pub struct CommitChanges {
    pub info: Value,
    pub added: Vec<Arc<Add>>,
    pub removed: Vec<Arc<Add>>,
}

impl Log {
    pub async fn load_state(&self, version: u64) -> Result<State> {
        let base = self.find_base_checkpoint(version)?;
        let mut state = self.load_checkpoint_state(base).await?;
        let mut commits = self.read_commits(base.map_or(0, |base| base + 1)..=version);
        while let Some((version, actions)) = commits.try_next().await? {
            state.apply(version, self.commits[&version].modified, actions)?;
        }
        Ok(state)
    }

    pub async fn load_checkpoint_state(&self, checkpoint: Option<u64>) -> Result<State> {
        let mut state = State::default();
        if let Some(version) = checkpoint {
            state.apply(version, Time::UNIX_EPOCH, self.read_checkpoint(version).await?.0)?;
            if let Some(commit) = self.commits.get(&version) {
                let info = self.read_actions(&commit.location).await?.into_iter().find_map(|action| action.commit_info);
                state.time = get_commit_time(&info.unwrap_or_default(), commit.modified);
            }
        }
        Ok(state)
    }

    /// Streams the existing commits in `versions`, in order.
    pub fn read_commits(&self, versions: std::ops::RangeInclusive<u64>) -> BoxStream<'_, Result<(u64, Vec<Action>)>> {
        let reads: Vec<_> = self
            .commits
            .iter()
            .filter(|(version, _)| versions.contains(version))
            .map(async |(version, file)| Ok((*version, self.read_actions(&file.location).await?)))
            .collect();
        // Concurrency decreases with commit size, to bound memory use.
        let max_commit_bytes = self.commits.values().map(|file| file.bytes).max().unwrap_or(0).max(1);
        stream::iter(reads)
            .buffered(((24 << 20) / max_commit_bytes).clamp(4, PARALLEL_REQUESTS as u64) as usize)
            .boxed()
    }
}

/// Prefers the timestamp in `info` to `modified`, which a copy or a move on object storage resets.
pub fn get_commit_time(info: &Value, modified: Time) -> Time {
    info["inCommitTimestamp"]
        .as_i64()
        .or(info["timestamp"].as_i64())
        .and_then(Time::from_timestamp_millis)
        .unwrap_or(modified)
}

impl State {
    pub fn apply(&mut self, version: u64, modified: Time, mut actions: Vec<Action>) -> Result<CommitChanges> {
        let mut changes = CommitChanges {
            info: *actions.iter_mut().find_map(|action| action.commit_info.take()).unwrap_or_default(),
            ..CommitChanges::default()
        };
        (self.version, self.time) = (version, get_commit_time(&changes.info, modified));
        let committed_ms = self.time.timestamp_millis();
        // Actions within a commit are unordered, and a file that is both removed and added remains active.
        for file in actions.iter_mut().filter_map(|action| action.remove.take()) {
            changes.removed.extend(self.active.remove(&file.build_key()));
            let removed_ms = file.deletion_timestamp.unwrap_or(0).max(committed_ms);
            self.tombstones.insert(file.build_key(), (*file, removed_ms));
        }
        self.active.reserve(actions.len());
        for action in actions {
            if let Some(add) = action.add.map(Arc::new) {
                changes.removed.extend(self.active.insert(add.file.build_key(), add.clone()));
                changes.added.push(add);
            }
            self.tombstones.extend(action.cdc.map(|file| (file.build_key(), (*file, committed_ms))));
            self.domains.extend(
                action
                    .domain_metadata
                    .map(|domain| (domain["domain"].as_str().unwrap_or_default().to_owned(), *domain)),
            );
            if let Some(txn) = action.txn {
                self.transactions.extend(txn["appId"].as_str().map(str::to_owned).zip(txn["version"].as_i64()));
            }
            self.protocol = action.protocol.map_or(self.protocol.take(), |protocol| *protocol);
            self.metadata = action.meta_data.map_or(self.metadata.take(), |metadata| *metadata);
        }
        Ok(changes)
    }

    /// `None` unless every active file has a row count.
    pub fn get_row_count(&self) -> Option<u64> {
        self.active.values().map(|add| add.get_live_row_count()).sum()
    }

    pub fn properties(&self) -> Properties {
        let pairs = self.metadata["configuration"].as_object().into_iter().flatten();
        pairs.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    pub fn is_enabled(&self, property: &str) -> bool {
        self.metadata["configuration"][property].as_str().is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn parse_schema(&self) -> Value {
        self.metadata["schemaString"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// The column's name in data files and partition values, which a rename does not change.
pub fn get_physical_name(field: &Value) -> Value {
    field["metadata"].get("delta.columnMapping.physicalName").unwrap_or(&field["name"]).clone()
}
