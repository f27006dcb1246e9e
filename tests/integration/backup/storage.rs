//! A backup's storage is linear in its runs, and a prune frees that of the pruned runs.

use std::path::PathBuf;

use lakebin::service::backup::PruneBackup;
use lakebin::service::files::Point;
use lakebin::service::recycle_bin::{Configure, Hold};
use lakebin::storage::{RequestKind, TableFileReader};
use serde_json::json;

use crate::support::backup::{BackupFixture, DELTA, ICEBERG, run_job};
use crate::support::*;

const DELTA_LOG: &str = "vault/copies/t/_delta_log";

async fn create_lake_with_bin(fixture: BackupFixture) -> TestLake {
    let lake = fixture.create_lake().await;
    let catalog = parse_name(fixture.backup).catalog().into();
    lake.apply_and_wait(Configure { catalog, enable: true, ..Configure::default() }).await.unwrap();
    lake
}

async fn add_runs(lake: &TestLake, fixture: BackupFixture, run_count: usize) {
    for _ in 0..run_count {
        lake.advance_clock("1s");
        run_job(lake, fixture.build_backup_request()).await;
    }
}

/// Returns the id of the prune's entry.
async fn prune_backup(lake: &TestLake, fixture: BackupFixture, keep: u32) -> String {
    lake.advance_clock("1s");
    lake.apply_and_wait(PruneBackup { name: parse_name(fixture.backup), keep })
        .await
        .unwrap()
        .entry
        .unwrap()
        .to_string()
}

/// Includes the trash directory.
fn measure_stored_bytes(lake: &TestLake, fixture: BackupFixture) -> u64 {
    let warehouse = lake.root.join(fixture.target_warehouse);
    lake.list_files(fixture.target_warehouse).iter().map(|file| warehouse.join(file).metadata().unwrap().len()).sum()
}

fn list_metadata_files(lake: &TestLake) -> Vec<String> {
    lake.list_files(ICEBERG.target_warehouse).into_iter().filter(|file| file.ends_with(".metadata.json")).collect()
}

fn get_log_path(lake: &TestLake, version: u64, suffix: &str) -> PathBuf {
    lake.root.join(format!("{DELTA_LOG}/{version:020}.{suffix}"))
}

async fn assert_intact_runs(lake: &TestLake, fixture: BackupFixture, expected_count: u64) {
    let report = fixture.verify_backup(lake, false).await;
    assert_eq!((report.runs, report.faults), (expected_count, Vec::new()));
}

#[tokio::test]
async fn storage_is_linear_in_runs_and_freed_by_a_prune() {
    const RUN_COUNT: usize = 20;
    for fixture in [ICEBERG, DELTA] {
        let lake = create_lake_with_bin(fixture).await;
        let mut bytes = Vec::new();
        for added_count in [2, RUN_COUNT - 2, 2 * RUN_COUNT] {
            add_runs(&lake, fixture, added_count).await;
            bytes.push(measure_stored_bytes(&lake, fixture));
        }
        assert_intact_runs(&lake, fixture, 3 * RUN_COUNT as u64).await;
        assert!(bytes[2] <= 3 * bytes[1], "{}: {bytes:?}", fixture.backup);

        lake.delete_entry(&prune_backup(&lake, fixture, 2).await).await;
        let pruned_bytes = measure_stored_bytes(&lake, fixture);
        // A Delta checkpoint has about 10 kB of Parquet metadata.
        assert!(pruned_bytes < bytes[0] + 16_000 && pruned_bytes < bytes[1], "{pruned_bytes} after {bytes:?}");
        add_runs(&lake, fixture, 1).await;
        assert_intact_runs(&lake, fixture, 3).await;
        assert_eq!(lake.read_row_ids(fixture.backup).await, [1, 2]);
    }
}

#[tokio::test]
async fn file_count_is_constant_while_prune_entries_overlap_in_the_bin() {
    for fixture in [ICEBERG, DELTA] {
        let lake = create_lake_with_bin(fixture).await;
        add_runs(&lake, fixture, 2).await;
        let mut entries = Vec::new();
        let mut file_counts = Vec::new();
        for index in 0..8 {
            add_runs(&lake, fixture, 1).await;
            entries.push(prune_backup(&lake, fixture, 2).await);
            if index >= 2 {
                lake.delete_entry(&entries.remove(0)).await;
            }
            file_counts.push(lake.list_files(fixture.target_warehouse).len());
        }
        assert_eq!(file_counts[5], file_counts[7], "{}: {file_counts:?}", fixture.backup);
        for entry in entries.iter().rev() {
            lake.recover_entry(entry).await.unwrap();
        }
        add_runs(&lake, fixture, 1).await;
        assert_intact_runs(&lake, fixture, 5).await;
    }
}

#[tokio::test]
async fn run_succeeds_if_deletions_are_refused_and_a_later_run_deletes_the_backlog() {
    let lake = ICEBERG.create_lake().await;
    lake.faults.fail_when(|request, _| request == RequestKind::Delete);
    add_runs(&lake, ICEBERG, 5).await;
    assert_eq!(list_metadata_files(&lake).len(), 5);
    lake.faults.clear();
    add_runs(&lake, ICEBERG, 1).await;
    assert_eq!(list_metadata_files(&lake).len(), 2);
    assert_intact_runs(&lake, ICEBERG, 6).await;
}

#[tokio::test]
async fn run_succeeds_and_deletes_nothing_while_another_catalog_is_unreachable() {
    let lake = ICEBERG.create_lake().await;
    lake.faults.fail_when(|_, location| location.as_str().contains("/vault"));
    add_runs(&lake, ICEBERG, 4).await;
    assert_eq!(list_metadata_files(&lake).len(), 4);
    lake.faults.clear();
    add_runs(&lake, ICEBERG, 1).await;
    assert_eq!(list_metadata_files(&lake).len(), 2);
}

#[tokio::test]
async fn metadata_file_that_another_table_references_is_not_deleted() {
    let lake = ICEBERG.create_lake().await;
    add_runs(&lake, ICEBERG, 1).await;
    let first_metadata = lake.open_writer(ICEBERG.backup).get_metadata_location().await;
    lake.open_writer("prod.sales.alias").register(&first_metadata).await;
    add_runs(&lake, ICEBERG, 4).await;
    assert_eq!(lake.read_row_ids("prod.sales.alias").await, [1, 2]);
}

#[tokio::test]
async fn metadata_log_is_not_truncated_after_another_writer_commits() {
    let lake = ICEBERG.create_lake().await;
    add_runs(&lake, ICEBERG, 1).await;
    let fork = lake.open_writer("prod.sales.fork");
    fork.register(&lake.open_writer(ICEBERG.backup).get_metadata_location().await).await;
    lake.advance_clock("1s");
    let fork_file = fork.append(&[9]).await;
    drop_bypassing_lakebin(&lake, "prod.sales.fork").await;
    add_runs(&lake, ICEBERG, 4).await;
    assert_eq!(list_metadata_files(&lake).len(), 6);
    assert!(fork_file.path().exists());
}

#[tokio::test]
async fn prune_changes_nothing_if_its_checkpoint_cannot_be_written() {
    let lake = create_lake_with_bin(DELTA).await;
    add_runs(&lake, DELTA, 3).await;
    lake.faults.fail_when(|request, file| request == RequestKind::Write && file.as_str().contains(".checkpoint."));
    assert!(lake.apply_and_wait(PruneBackup { name: parse_name(DELTA.backup), keep: 1 }).await.is_err());
    assert_eq!((lake.list_entries().await.len(), lake.list_files(DELTA_LOG).len()), (0, 3));
    assert_intact_runs(&lake, DELTA, 3).await;
}

#[tokio::test]
async fn recovered_runs_survive_log_cleanup_and_deletion_of_their_held_entry() {
    let lake = create_lake_with_bin(DELTA).await;
    add_runs(&lake, DELTA, 1).await;
    DELTA.restore_first_version(&lake).await;
    add_runs(&lake, DELTA, 2).await;
    let entry = prune_backup(&lake, DELTA, 1).await;
    lake.advance_clock("1h");
    assert_eq!(lake.list_planned_files(build_expiry_request(DELTA.backup, "1s")).await, [""; 0]);

    lake.admin.run_change(Hold { entry: entry.as_str().into(), on: true }).await.unwrap();
    lake.recover_entry(&entry).await.unwrap();
    lake.admin.run_change(Hold { entry: entry.as_str().into(), on: false }).await.unwrap();
    lake.delete_entry(&entry).await;
    assert_intact_runs(&lake, DELTA, 3).await;
}

#[tokio::test]
async fn recovery_after_deletion_of_a_later_prune_lists_only_intact_runs() {
    let lake = create_lake_with_bin(DELTA).await;
    add_runs(&lake, DELTA, 1).await;
    DELTA.append(&lake, 3).await;
    add_runs(&lake, DELTA, 1).await;
    DELTA.restore_first_version(&lake).await;
    add_runs(&lake, DELTA, 2).await;
    let first_entry = prune_backup(&lake, DELTA, 3).await;
    lake.delete_entry(&prune_backup(&lake, DELTA, 1).await).await;
    // The first run needs the file of row 2, which was in the second entry.
    lake.recover_entry(&first_entry).await.unwrap();
    assert_intact_runs(&lake, DELTA, 1).await;
}

#[tokio::test]
async fn verify_reports_runs_whose_commits_are_lost() {
    let lake = create_lake_with_bin(DELTA).await;
    add_runs(&lake, DELTA, 3).await;
    let log = lake.get_location(DELTA_LOG);
    let backup = lakebin::format::open_table(TableFileReader::for_local_disk(), &log).await.unwrap();
    backup.write_checkpoint("2").await.unwrap();
    std::fs::remove_file(get_log_path(&lake, 1, "json")).unwrap();
    add_runs(&lake, DELTA, 1).await;
    let report = DELTA.verify_backup(&lake, false).await;
    assert!(report.runs == 3 && report.faults[0].contains("has lost the commits of 1 run"), "{report:?}");
}

#[tokio::test]
async fn checkpoint_layout_properties_are_omitted_from_the_backup_and_restored() {
    const KEY: &str = "delta.checkpoint.writeStatsAsStruct";
    let lake = create_lake_with_bin(DELTA).await;
    let mut metadata = delta::read_action(&lake, 0, "metaData");
    metadata["configuration"][KEY] = "true".into();
    delta::write_commit(&lake, "delta/db/t", 2, &[json!({"metaData": metadata})]);
    add_runs(&lake, DELTA, 2).await;
    lake.delete_entry(&prune_backup(&lake, DELTA, 1).await).await;
    assert!(!get_log_path(&lake, 0, "json").exists());

    run_job(&lake, DELTA.build_restore_backup_request("old", Some(Point::Version("1".into())))).await;
    assert_eq!(lake.read_row_ids("lake.db.old").await, [1, 2]);
    assert!(std::fs::read_to_string(delta::get_commit_path(&lake, "delta/db/old", 0)).unwrap().contains(KEY));
}
