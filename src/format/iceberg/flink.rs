//! What a Flink job needs in order to restart: its last committed checkpoint, and the manifests of later ones.

use std::collections::HashSet;

use super::metadata::{Snapshot, TableMetadata};
use crate::domain::{Error, Location, Period, Result, Time};

/// The snapshot summary key from which a restarted job determines its committed checkpoints.
pub const CHECKPOINT_ID: &str = "flink.max-committed-checkpoint-id";
const JOB_ID: &str = "flink.job-id";
const OPERATOR_ID: &str = "flink.operator-id";
pub const MANIFESTS_LOCATION: &str = "flink.manifests.location";
/// The table property for how long a job may be idle before its last snapshot can expire.
const IDLE_TIMEOUT: &str = "lakebin.flink.idle-timeout";
const DEFAULT_IDLE_TIMEOUT: Period = Period::days(30);

impl TableMetadata {
    /// The index in `ancestry`, newest first, of the oldest snapshot that is the last commit of a job that is not idle.
    pub fn find_oldest_flink_commit(&self, ancestry: &[&Snapshot], now: Time) -> Result<Option<usize>> {
        let timeout = self.properties.get(IDLE_TIMEOUT).map_or(Ok(DEFAULT_IDLE_TIMEOUT), |text| text.parse());
        let cutoff = now - timeout.map_err(|error: Error| error.context(IDLE_TIMEOUT))?.to_delta();
        let mut seen_writers = HashSet::new();
        let is_needed = |(_, snapshot): &(usize, &&Snapshot)| {
            snapshot.summary.contains_key(CHECKPOINT_ID)
                && seen_writers.insert([JOB_ID, OPERATOR_ID].map(|key| snapshot.summary.get(key).cloned()))
                && snapshot.timestamp_ms >= cutoff.timestamp_millis()
        };
        Ok(ancestry.iter().enumerate().filter(is_needed).map(|(index, _)| index).last())
    }

    /// Whether `file` is `<job>-[<operator>-]<subtask>-<attempt>-<checkpoint>-<count>.avro` of an uncommitted checkpoint.
    pub fn is_pending_flink_manifest(&self, file: &Location) -> bool {
        let parts: Vec<&str> = file.file_name().strip_suffix(".avro").unwrap_or_default().split('-').collect();
        let [job_id, operator_parts @ .., subtask, attempt, checkpoint, count] = &parts[..] else { return false };
        let [Ok(_), Ok(_), Ok(checkpoint), Ok(_)] =
            [subtask, attempt, checkpoint, count].map(|part| part.parse::<u64>())
        else {
            return false;
        };
        let operator_id = operator_parts.join("-");
        let commits_checkpoint = |snapshot: &Snapshot| {
            snapshot.summary.get(JOB_ID).is_some_and(|id| id == job_id)
                && snapshot.summary.get(OPERATOR_ID).is_none_or(|id| operator_id.is_empty() || *id == operator_id)
                && snapshot.get_summary_count(CHECKPOINT_ID) >= Some(checkpoint)
        };
        !self.snapshots.iter().any(commits_checkpoint)
    }
}
