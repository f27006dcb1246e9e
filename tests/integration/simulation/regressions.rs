//! Sequences in which the simulation has found a bug. The harness checks every table and entry after each step.

use crate::support::simulation::fixture::build_write_step;
use crate::support::simulation::harness::{Fault, FaultTarget, Harness};
use crate::support::simulation::leaks::{assert_no_files_after_purge, assert_no_unneeded_files};
use crate::support::simulation::step::{Step, WriteMode};
use crate::support::simulation::store::Store;

const TABLE: &str = "prod.sales.t";

fn build_create_step() -> Step {
    Step::Create { name: TABLE.into(), directory: "wh/t".into(), format_version: 2 }
}

fn build_set_location_step() -> Step {
    Step::SetLocation { table: TABLE.into(), directory: "wh/moved".into() }
}

/// Creates `TABLE` with row 1 in the partition `day=1`.
async fn create_harness() -> Harness {
    let mut harness = Harness::new("metadata").await;
    harness.run_steps(&[build_create_step(), build_write_step(TABLE, 1, 1, WriteMode::Append)]).await;
    harness
}

/// The failed commit leaves its metadata file on storage.
async fn create_harness_after_failed_commit() -> Harness {
    let mut harness = create_harness().await;
    let fault = Fault::Outage(FaultTarget::Catalog, 0);
    assert!(!harness.run_step_with_fault(&Step::DropPartition(TABLE.into(), 1), fault).await);
    harness
}

/// Row 1 is at the past location, and row 2 at the current one.
async fn create_harness_after_location_change() -> Harness {
    let mut harness = create_harness().await;
    harness.run_steps(&[build_set_location_step(), build_write_step(TABLE, 2, 1, WriteMode::Append)]).await;
    harness
}

/// Drops `TABLE`, creates a table in its first directory, and runs an engine's orphan removal there.
async fn remove_orphans_as_successor(harness: &mut Harness) {
    harness.run_steps(&[Step::Drop(TABLE.into()), build_create_step(), Step::EngineRemoveOrphans(TABLE.into())]).await;
}

async fn drop_and_recover_on_hold(harness: &mut Harness) {
    harness.run_step(&Step::Drop(TABLE.into())).await;
    let entry = harness.model.entry_count;
    harness.run_steps(&[Step::Hold(entry, true), Step::Recover(entry, None)]).await;
}

#[tokio::test]
async fn drop_after_failed_commit_retains_files() {
    remove_orphans_as_successor(&mut create_harness_after_failed_commit().await).await;
}

#[tokio::test]
async fn recovery_after_failed_commit_transfers_hold() {
    drop_and_recover_on_hold(&mut create_harness_after_failed_commit().await).await;
}

#[tokio::test]
async fn purge_after_failed_commit_deletes_files() {
    assert_no_files_after_purge(&mut create_harness_after_failed_commit().await).await;
}

#[tokio::test]
async fn drop_retains_files_at_past_location() {
    remove_orphans_as_successor(&mut create_harness_after_location_change().await).await;
}

#[tokio::test]
async fn transferred_hold_covers_files_at_past_location() {
    drop_and_recover_on_hold(&mut create_harness_after_location_change().await).await;
}

#[tokio::test]
async fn snapshot_expiry_deletes_files_at_past_location() {
    let mut harness = create_harness().await;
    harness.run_steps(&[build_write_step(TABLE, 2, 1, WriteMode::Overwrite), build_set_location_step()]).await;
    assert_no_unneeded_files(&mut harness).await;
}

#[tokio::test]
async fn retried_partition_recovery_commits_again_after_restore() {
    let mut harness = create_harness().await;
    harness.run_step(&Step::DropPartition(TABLE.into(), 1)).await;
    // The commit succeeds, and the entry stays in the bin.
    assert!(!harness.run_step_with_fault(&Step::Recover(1, None), Fault::Once(FaultTarget::State, 0)).await);
    harness.run_steps(&[Step::Restore(TABLE.into(), 1), Step::Recover(1, None)]).await;
}

/// Row 2 overwrites row 1, and the first snapshot becomes old enough to expire.
fn build_overwrite_steps() -> [Step; 2] {
    [build_write_step(TABLE, 2, 1, WriteMode::Overwrite), Step::AdvanceDays(1)]
}

#[tokio::test]
async fn editor_restores_expired_snapshot() {
    let mut harness = create_harness().await;
    harness.run_steps(&build_overwrite_steps()).await;
    let restore = Step::AsEditor(Box::new(Step::Restore(TABLE.into(), 0)));
    harness.run_steps(&[Step::CleanSnapshots(TABLE.into()), restore]).await;
}

#[tokio::test]
async fn moved_table_on_bucket_leaves_no_file_of_uncommitted_expiry() {
    let mut harness = Harness::with_store(Store::Bucket, "move").await;
    harness.run_steps(&[build_create_step(), build_write_step(TABLE, 1, 1, WriteMode::Append)]).await;
    harness.run_steps(&build_overwrite_steps()).await;
    let fault = Fault::Outage(FaultTarget::Catalog, 0);
    assert!(!harness.run_step_with_fault(&Step::CleanSnapshots(TABLE.into()), fault).await);
    harness.run_step(&Step::Drop(TABLE.into())).await;
    assert_no_files_after_purge(&mut harness).await;
}

#[tokio::test]
async fn partition_on_hold_keeps_external_table_in_bin() {
    let mut harness = create_harness().await;
    harness.run_steps(&[Step::DropPartition(TABLE.into(), 1), Step::Hold(1, true)]).await;
    harness.run_step(&Step::AppendInUnconfiguredCatalog { table: TABLE.into(), id: 2 }).await;
    harness.run_steps(&[Step::Drop(TABLE.into()), Step::AdvanceDays(8)]).await;
}

#[tokio::test]
async fn purge_deletes_files_at_location_older_than_metadata_log() {
    let mut harness = Harness::new("metadata").await;
    // Format version 3 selects a metadata log of two entries.
    harness.run_step(&Step::Create { name: TABLE.into(), directory: "wh/t".into(), format_version: 3 }).await;
    harness.run_steps(&[build_write_step(TABLE, 1, 1, WriteMode::Append), build_set_location_step()]).await;
    harness.run_steps(&[2, 3, 4].map(|id| build_write_step(TABLE, id, 1, WriteMode::Append))).await;
    assert_no_files_after_purge(&mut harness).await;
}

#[tokio::test]
async fn cycle_with_clock_ahead_does_not_postdate_later_entries() {
    let mut harness = create_harness().await;
    harness.run_steps(&[Step::Drop(TABLE.into()), Step::Hold(1, true), build_create_step()]).await;
    // The first cycle moves the entry's files away from the successor.
    harness.run_steps(&[build_write_step(TABLE, 2, 1, WriteMode::Append), Step::SkewClock]).await;
    harness.run_steps(&[Step::AdvanceDays(8), Step::Drop(TABLE.into()), Step::SkewClock]).await;
}

#[tokio::test]
async fn editor_drops_partition_at_past_location() {
    let mut harness = create_harness_after_location_change().await;
    harness.run_step(&Step::AsEditor(Box::new(Step::DropPartition(TABLE.into(), 1)))).await;
}

#[tokio::test]
async fn purge_deletes_files_that_editor_wrote_at_past_location() {
    let mut harness = create_harness().await;
    let write = Step::AsEditor(Box::new(build_write_step(TABLE, 2, 1, WriteMode::Append)));
    harness.run_steps(&[write, build_set_location_step()]).await;
    assert_no_files_after_purge(&mut harness).await;
}

#[tokio::test]
async fn failed_restore_does_not_keep_expired_files() {
    let mut harness = create_harness().await;
    harness.run_steps(&[2, 3].map(|id| build_write_step(TABLE, id, 1, WriteMode::Append))).await;
    let fault = Fault::Outage(FaultTarget::Catalog, 0);
    assert!(!harness.run_step_with_fault(&Step::Restore(TABLE.into(), 1), fault).await);
    harness.run_step(&Step::Restore(TABLE.into(), 0)).await;
    assert_no_unneeded_files(&mut harness).await;
}
