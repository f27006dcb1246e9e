//! Lists a Delta table's versions, and selects the log files to expire.

use std::collections::HashSet;

use futures::TryStreamExt;
use serde_json::Value;

use super::action::{ActionDetail, Add, list_declared_features};
use super::log::Log;
use super::state::{CommitChanges, State, get_commit_time};
use super::table_info::{LOG_RETENTION, parse_retention};
use crate::domain::{Digest, Note, Result, Time};
use crate::format::commit_times::{CommitTime, correct_commit_times};
use crate::format::{ExpireSnapshotsOptions, Expiry, Version};

impl Log {
    /// Calls `visit` for every version in the log, oldest first, with its state if that can be reconstructed.
    pub async fn replay(
        &self,
        mut visit: impl FnMut(u64, Time, &CommitChanges, Option<&State>) -> Result<()> + Send,
    ) -> Result<()> {
        let mut versions: Vec<u64> = self.commits.keys().chain(self.checkpoints.keys()).copied().collect();
        versions.sort_unstable();
        versions.dedup();
        let mut state = None::<State>;
        let mut commits = self.read_commits(0..=u64::MAX);
        for version in versions {
            let (actions, modified) = match self.commits.get(&version) {
                Some(file) => (commits.try_next().await?.map(|(_, actions)| actions), file.modified),
                None => (
                    None,
                    self.versioned_files
                        .iter()
                        .find(|(number, _)| *number == version)
                        .map_or(Time::UNIX_EPOCH, |(_, file)| file.modified),
                ),
            };
            state = state
                .filter(|state| state.version + 1 == version)
                .or((version == 0).then(State::default))
                .filter(|_| actions.is_some());
            let step = match &mut state {
                Some(state) => state.apply(version, modified, actions.unwrap_or_default())?,
                None => {
                    state = if self.checkpoints.contains_key(&version) {
                        Some(self.load_checkpoint_state(Some(version)).await?)
                    } else {
                        None
                    };
                    let info = *actions.into_iter().flatten().find_map(|action| action.commit_info).unwrap_or_default();
                    CommitChanges {
                        info,
                        added: state.iter().flat_map(|state| state.active.values().cloned()).collect(),
                        removed: Vec::new(),
                    }
                }
            };
            visit(version, get_commit_time(&step.info, modified), &step, state.as_ref())?;
        }
        Ok(())
    }

    /// Calls `visit` with the sums of `measure` over each version's active files, or `None` if it cannot be
    /// reconstructed.
    async fn replay_totals<const N: usize>(
        &self,
        measure: impl Fn(&Add) -> [u64; N] + Sync,
        mut visit: impl FnMut(u64, Time, &Value, Option<[u64; N]>) + Send,
    ) -> Result<()> {
        let mut sums = [0_u64; N];
        let replay = self.replay(|version, time, step, state| {
            // A step that adds all active files, as after a gap in the log, resets the sums.
            let is_reset = state.is_some_and(|state| state.active.len() == step.added.len());
            sums = if is_reset { [0; N] } else { sums };
            step.added.iter().for_each(|add| {
                sums.iter_mut().zip(measure(add)).for_each(|(sum, value)| *sum = sum.saturating_add(value))
            });
            step.removed.iter().filter(|_| !is_reset).for_each(|add| {
                sums.iter_mut().zip(measure(add)).for_each(|(sum, value)| *sum = sum.saturating_sub(value))
            });
            visit(version, time, &step.info, state.map(|_| sums));
            Ok(())
        });
        replay.await
    }

    pub async fn list_versions(&self, current: u64) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        let measure = |add: &Add| {
            let rows = add.get_live_row_count();
            [1, add.file.size.unwrap_or(0), rows.unwrap_or(0), u64::from(rows.is_none())]
        };
        let log = self.with_detail(ActionDetail::RowCounts);
        let replay = log.replay_totals(measure, |version, timestamp, info, totals| {
            let to_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let writer = [
                &info["engineInfo"],
                &info["job"]["jobName"],
                &info["job"]["jobId"],
                &info["job"]["runId"],
                &info["userName"],
                &info["userMetadata"],
            ];
            let writer: Vec<String> = writer.into_iter().filter(|value| !value.is_null()).map(to_text).collect();
            versions.push(Version {
                version: version.to_string(),
                timestamp,
                operation: info["operation"].as_str().unwrap_or_default().into(),
                writer: (!writer.is_empty()).then(|| writer.join(" ")),
                rows: totals.filter(|[.., uncounted]| *uncounted == 0).map(|[_, _, rows, _]| rows),
                files: totals.map(|[files, ..]| files),
                bytes: totals.map(|[_, bytes, ..]| bytes),
                metrics: info["operationMetrics"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| (key.clone(), to_text(value)))
                    .collect(),
                refs: Vec::new(),
                current: version == current,
                readable: totals.is_some(),
            });
        });
        replay.await?;
        versions.reverse();
        Ok(versions)
    }

    /// Like [`Self::list_versions`], with timestamps corrected for writer clock skew.
    pub async fn list_history(&self, current: u64, now: Time) -> Result<Vec<Version>> {
        let mut versions = self.list_versions(current).await?;
        let get_commit_time = |version: &Version| {
            let file = version.version.parse().ok().and_then(|number| self.commits.get(&number));
            CommitTime { recorded: version.timestamp, modified: file.map_or(version.timestamp, |file| file.modified) }
        };
        let commit_times: Vec<_> = versions.iter().rev().map(get_commit_time).collect();
        for (version, time) in versions.iter_mut().rev().zip(correct_commit_times(&commit_times, now)) {
            version.timestamp = time;
        }
        Ok(versions)
    }

    pub async fn find_versions_referencing(&self, files: &HashSet<Digest>) -> Result<HashSet<String>> {
        let root = self.directory.parent();
        let mut versions = HashSet::new();
        let count_matches = |add: &Add| {
            [u64::from(
                add.file.resolve_locations(&root).into_iter().flatten().any(|file| files.contains(&file.digest())),
            )]
        };
        self.with_detail(ActionDetail::Files)
            .replay_totals(count_matches, |version, _, _, totals| {
                versions.extend(totals.filter(|[count]| *count > 0).map(|_| version.to_string()))
            })
            .await?;
        Ok(versions)
    }

    /// Selects the log files before the newest checkpoint from which every retained version can be reconstructed.
    pub async fn plan_expiry(&self, state: &State, options: &ExpireSnapshotsOptions, now: Time) -> Result<Expiry> {
        let period = options.older_than.map_or_else(|| parse_retention(&state.properties(), LOG_RETENTION), Ok)?;
        let mut versions = self.list_versions(state.version).await?;
        let parse_number = |version: &Version| version.version.parse::<u64>().unwrap_or(0);
        // The last version before the cut-off is the one that was current at it.
        let cutoff_version = versions
            .iter()
            .rev()
            .take_while(|version| version.timestamp <= now - period.to_delta())
            .last()
            .map(parse_number);
        let oldest_retained = cutoff_version.map(|cutoff_version| {
            cutoff_version.min((state.version + 1).saturating_sub(options.retain_last.unwrap_or(1).into()))
        });
        let protected: u64 = state
            .properties()
            .get("delta.requireCheckpointProtectionBeforeVersion")
            .and_then(|version| version.parse().ok())
            .unwrap_or(0);
        let protected = if list_declared_features(&state.protocol).any(|feature| feature == "checkpointProtection") {
            protected
        } else {
            0
        };
        let Some(base) = oldest_retained
            .and_then(|retained| self.checkpoints.range(..=retained).next_back())
            .map(|(base, _)| *base)
            .filter(|base| *base >= protected)
        else {
            let note = cutoff_version.is_some_and(|cutoff_version| cutoff_version > 0).then_some(Note::NoOldCheckpoint);
            return Ok(Expiry { notes: note.into_iter().collect(), ..Expiry::default() });
        };

        // Reading each retained checkpoint also verifies that the table is readable without the expired files.
        let mut referenced_sidecars = HashSet::new();
        for version in self.checkpoints.range(base..).map(|(version, _)| *version).collect::<Vec<_>>() {
            referenced_sidecars.extend(self.read_checkpoint(version).await?.1);
        }
        let mut files: Vec<_> =
            self.versioned_files.iter().filter(|(version, _)| *version < base).map(|(_, file)| file.clone()).collect();
        // A recent sidecar may belong to a checkpoint that is being written.
        let sidecars = self.files.list_directory(&self.directory.join("_sidecars")).await?.into_iter();
        files.extend(sidecars.filter(|file| {
            !referenced_sidecars.contains(&file.location)
                && !file.location.file_name().starts_with('.')
                && file.modified < now - chrono::TimeDelta::days(1)
        }));
        versions.retain(|version| parse_number(version) < base);
        Ok(Expiry { versions, files, ..Expiry::default() })
    }
}
