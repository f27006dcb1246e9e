//! Corrects commit times that a writer with a skewed clock recorded, using the commit files' modification times.

use std::iter::successors;

use chrono::{TimeDelta, Utc};

use crate::domain::Time;

/// S3 reports modification times in whole seconds, and a file is written shortly after its timestamp is taken.
const TOLERANCE: TimeDelta = TimeDelta::seconds(2);

/// The two timestamps of one commit.
#[derive(Clone, Copy)]
pub struct CommitTime {
    /// By the writer's clock.
    pub recorded: Time,
    /// By the storage's clock. A copy or a move on a bucket resets it.
    pub modified: Time,
}

impl CommitTime {
    fn is_consistent(&self) -> bool {
        (self.recorded - self.modified).abs() <= TOLERANCE
    }
}

/// Returns the time at which each commit became visible. Input and output are in commit order, and the output never
/// decreases. A recorded time is replaced only if it contradicts the commit order or postdates its own file.
pub fn correct_commit_times(commits: &[CommitTime], now: Time) -> Vec<Time> {
    // The service's clock can be shifted against the system clock, which dates the files.
    let clock_offset = (now - Utc::now()).max(TimeDelta::zero());
    // A move resets a prefix of the history, so modification times are original from the first consistent commit on.
    let are_all_original = commits.array_windows().all(|[earlier, later]| earlier.modified < later.modified);
    let storage_lag = if are_all_original { estimate_storage_lag(commits, now) } else { TimeDelta::zero() };
    let commits: Vec<_> =
        commits.iter().map(|commit| CommitTime { modified: commit.modified + storage_lag, ..*commit }).collect();
    let first_original = match are_all_original {
        true => 0,
        false => commits.iter().position(CommitTime::is_consistent).unwrap_or(commits.len()),
    };

    let mut minimum_after = vec![Time::MAX_UTC; commits.len()];
    for index in (1..commits.len()).rev() {
        minimum_after[index - 1] = minimum_after[index].min(commits[index].recorded);
    }
    let mut maximum_before = Time::MIN_UTC;
    let mut times = Vec::with_capacity(commits.len());
    for (index, commit) in commits.iter().enumerate() {
        let is_out_of_order = commit.recorded <= maximum_before || commit.recorded >= minimum_after[index];
        let postdates_file = commit.recorded > commit.modified + clock_offset + TOLERANCE;
        let is_skewed = (is_out_of_order || postdates_file) && !commit.is_consistent();
        times.push(if is_skewed && index >= first_original { commit.modified } else { commit.recorded });
        maximum_before = maximum_before.max(commit.recorded);
    }
    clamp_outliers(&times)
}

/// If every commit postdates its file and none lies in the future, the storage's clock is behind.
fn estimate_storage_lag(commits: &[CommitTime], now: Time) -> TimeDelta {
    let lag = commits.iter().map(|commit| commit.recorded - commit.modified).min().unwrap_or_default();
    let is_plausible = commits.last().is_some_and(|last| last.modified + lag <= now + TOLERANCE);
    if lag > TOLERANCE && is_plausible { lag } else { TimeDelta::zero() }
}

/// Keeps the longest non-decreasing subsequence. Each other time becomes the next one kept, or else the last.
fn clamp_outliers(times: &[Time]) -> Vec<Time> {
    let mut tails = Vec::<usize>::new();
    let mut predecessors = Vec::new();
    for (index, time) in times.iter().enumerate() {
        let length = tails.partition_point(|tail| times[*tail] <= *time);
        predecessors.push(length.checked_sub(1).map(|previous| tails[previous]));
        match tails.get_mut(length) {
            Some(tail) => *tail = index,
            None => tails.push(index),
        }
    }
    let mut clamped = vec![tails.last().map_or(Time::MIN_UTC, |last| times[*last]); times.len()];
    for index in successors(tails.last().copied(), |index| predecessors[*index]) {
        clamped[predecessors[index].map_or(0, |previous| previous + 1)..=index].fill(times[index]);
    }
    clamped
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each commit is `(recorded, modified)` in seconds.
    fn correct_seconds(commits: &[(i64, i64)]) -> Vec<i64> {
        let to_time = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let to_commit = |&(recorded, modified)| CommitTime { recorded: to_time(recorded), modified: to_time(modified) };
        let commits: Vec<_> = commits.iter().map(to_commit).collect();
        correct_commit_times(&commits, Utc::now()).iter().map(Time::timestamp).collect()
    }

    #[test]
    fn skewed_times_are_replaced_by_modification_times() {
        assert_eq!(correct_seconds(&[(100, 101), (9000, 200), (300, 300)]), [100, 200, 300]);
        assert_eq!(correct_seconds(&[(100, 101), (5, 200), (300, 300)]), [100, 200, 300]);
        assert_eq!(correct_seconds(&[(100, 101), (9000, 200)]), [100, 200]);
        assert_eq!(correct_seconds(&[(100, 101), (9000, 200), (9000, 300)]), [100, 200, 300]);
    }

    #[test]
    fn reset_modification_times_are_ignored() {
        assert_eq!(correct_seconds(&[(100, 5000), (200, 5001), (300, 5002)]), [100, 200, 300]);
        assert_eq!(correct_seconds(&[(100, 5000), (9000, 5000), (300, 5000)]), [100, 300, 300]);
        assert_eq!(correct_seconds(&[(100, 0), (200, 0)]), [100, 200]);
        assert_eq!(correct_seconds(&[(100, 5000), (200, 5000), (5, 5000)]), [100, 200, 200]);
    }

    #[test]
    fn a_storage_clock_that_is_behind_changes_no_time() {
        assert_eq!(correct_seconds(&[(100, 40), (200, 140), (300, 240)]), [100, 200, 300]);
        assert_eq!(correct_seconds(&[(100, 40), (9000, 140), (300, 240)]), [100, 200, 300]);
    }
}
