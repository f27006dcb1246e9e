//! A dropped Delta table and later tables at the same location with the same file names.

use std::collections::BTreeSet;

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{OptimizerKind, Reason};
use lakebin::service::optimizers::{EnableOptimizer, ListOptimizers};
use lakebin::service::recycle_bin::{DropMode, Rebuild, Recover, Release, Rename};
use lakebin::storage::RequestKind;

use crate::support::delta::{
    TABLE, TABLE_DIRECTORY, create_delta_lake, create_shallow_clone, remove_first_file, write_checkpoint,
};
use crate::support::*;

fn copy_directory(lake: &TestLake, from: &str, to: &str) {
    for file in lake.list_files(from) {
        std::fs::copy(lake.root.join(from).join(&file), lake.write_file(&format!("{to}/{file}"))).unwrap();
    }
}

#[tokio::test]
async fn purge_does_not_restore_commits_to_the_table_directory() {
    let lake = create_delta_lake("").await;
    write_checkpoint(&lake);
    lake.advance_clock("31d");
    for file in lake.list_planned_files(build_expiry_request(TABLE, "")).await {
        lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap();
        std::fs::remove_file(lake.root.join(file)).unwrap();
    }
    lake.drop_table(TABLE).await;
    assert_eq!(lake.list_entry_names().await.len(), 2);
    lake.append_delta_rows(TABLE_DIRECTORY, 1, &[7]).await;
    lake.apply_and_wait(build_drop_request(TABLE, DropMode::Purge)).await.unwrap();
    assert_eq!(lake.list_files(TABLE_DIRECTORY).len(), 0);
}

#[tokio::test]
async fn vacuumed_file_name_does_not_retain_a_later_tables_file() {
    let lake = create_delta_lake("").await;
    copy_directory(&lake, TABLE_DIRECTORY, "copy");
    std::fs::remove_file(lake.root.join(remove_first_file(&lake, 2))).unwrap();
    lake.drop_table(TABLE).await;
    copy_directory(&lake, "copy", TABLE_DIRECTORY);
    let entry = lake.drop_table(TABLE).await;
    assert_eq!((lake.list_files(TABLE_DIRECTORY).len(), lake.read_row_ids(&entry).await), (0, vec![1, 2, 3]));
}

#[tokio::test]
async fn drop_copies_files_referenced_by_a_shallow_clone() {
    let lake = create_delta_lake("").await;
    create_shallow_clone(&lake);
    let entry = lake.drop_table(TABLE).await;
    assert_eq!(lake.read_row_ids("lake.db.clone").await, [1, 2]);
    // Simulates a VACUUM by the next table at this location.
    std::fs::remove_dir_all(lake.root.join(TABLE_DIRECTORY)).unwrap();
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn release_is_refused_if_location_has_another_log() {
    let lake = create_delta_lake("").await;
    lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap();
    let entry = lake.drop_table(TABLE).await;
    lake.append_delta_rows(TABLE_DIRECTORY, 1, &[7]).await;
    assert_reason!(
        lake.apply_and_wait(Release { entry: entry.clone() }).await,
        Refused,
        Reason::ReleaseDirectoryTaken { .. }
    );
    assert_eq!(
        (lake.read_row_ids(TABLE).await, lake.read_row_ids(&entry).await, lake.list_entry_names().await.len()),
        (vec![7], vec![3], 2)
    );
}

#[tokio::test]
async fn copy_at_dropped_tables_location_keeps_its_log_and_partial_entries() {
    let mut lake = create_delta_lake("").await;
    copy_directory(&lake, TABLE_DIRECTORY, "copy");
    lake.append_delta_rows(TABLE_DIRECTORY, 3, &[666]).await;
    let entry = lake.drop_table(TABLE).await;
    copy_directory(&lake, "copy", TABLE_DIRECTORY);
    let partition_entry =
        lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();

    let state =
        std::mem::replace(&mut lake.config.state, lakebin::config::DatabaseUrl::Sqlite(lake.root.join("new.db")));
    lake.restart().await;
    lake.admin.run_change(Rebuild { catalog: "lake".into() }).await.unwrap();
    assert_eq!((lake.read_row_ids(TABLE).await, lake.read_row_ids(&entry).await), (vec![3], vec![1, 2, 3, 666]));

    lake.config.state = state;
    lake.restart().await;
    lake.delete_entry(&entry).await;
    lake.recover_entry(partition_entry.as_str()).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn vacuum_entry_references_its_files_after_rename() {
    let lake = create_delta_lake("").await;
    lake.write_file(&format!("{TABLE_DIRECTORY}/untracked.parquet"));
    lake.advance_clock("8d");
    lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap().entry.unwrap();
    assert_eq!(lake.list_planned_files(build_orphans_request(TABLE)).await, [""; 0]);
    lake.admin.run_change(Rename { name: parse_name(TABLE), new_name: parse_name("u"), kind: None }).await.unwrap();
    assert_eq!(lake.list_planned_files(build_orphans_request("lake.db.u")).await, [""; 0]);
}

#[tokio::test]
async fn renamed_table_does_not_inherit_default_optimizer() {
    let lake = create_delta_lake("").await;
    let default_optimizer =
        EnableOptimizer { name: parse_name("lake.db"), kind: OptimizerKind::Orphans, settings: Default::default() };
    lake.admin.run_change(default_optimizer).await.unwrap();
    lake.admin.run_change(Rename { name: parse_name(TABLE), new_name: parse_name("u"), kind: None }).await.unwrap();
    lake.append_delta_rows("delta/db/new", 1, &[7]).await;
    lake.run_scheduler_cycle().await;
    let optimizers = lake.admin.run_query(ListOptimizers::default()).await.unwrap();
    let names: BTreeSet<String> = optimizers.iter().map(|optimizer| optimizer.name.to_string()).collect();
    assert_eq!(Vec::from_iter(names), ["lake.db", "lake.db.new"]);
}

#[tokio::test]
async fn recovery_succeeds_if_successor_has_same_file_names() {
    for is_equal in [true, false] {
        let lake = create_delta_lake("").await;
        copy_directory(&lake, TABLE_DIRECTORY, "copy");
        let entry = lake.drop_table(TABLE).await;
        copy_directory(&lake, "copy", TABLE_DIRECTORY);
        let mut request = Recover { rename_existing: Some(parse_name("u")), ..build_recover_request(&entry) };
        if !is_equal {
            lake.write_file(&format!("{TABLE_DIRECTORY}/{}", lake.list_files("copy").last().unwrap()));
            (request.new_name, request.rename_existing) = (Some(parse_name("u")), None);
        }
        lake.admin.run_change(request).await.unwrap();
        assert_eq!(lake.read_row_ids("lake.db.u").await, [1, 2, 3]);
    }
}

#[tokio::test]
async fn deleting_a_copy_keeps_the_originals_partial_entries() {
    let lake = create_delta_lake("").await;
    copy_directory(&lake, TABLE_DIRECTORY, "copy");
    let partition_entry =
        lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();
    let entry = lake.drop_table(TABLE).await;
    copy_directory(&lake, "copy", TABLE_DIRECTORY);
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    for id in [entry, partition_entry.to_string()] {
        lake.recover_entry(&id).await.unwrap();
    }
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn table_created_by_an_engine_during_a_drop_keeps_its_log() {
    let lake = create_delta_lake("").await;
    lake.append_delta_rows("new", 1, &[7]).await;
    let new_table_directory = lake.root.join("new");
    let directory = lake.root.join(TABLE_DIRECTORY);
    let mut has_moved = false;
    lake.faults.fail_when(move |request, _| {
        has_moved |= request == RequestKind::Move;
        if has_moved && request == RequestKind::List && new_table_directory.exists() {
            for subdirectory in ["_delta_log", "day=2026-03-01"].map(|child| new_table_directory.join(child)) {
                for file in std::fs::read_dir(subdirectory).unwrap().flatten().map(|file| file.path()) {
                    std::fs::rename(&file, directory.join(file.strip_prefix(&new_table_directory).unwrap())).unwrap();
                }
            }
            std::fs::remove_dir_all(&new_table_directory).unwrap();
        }
        false
    });
    let entry = lake.drop_table(TABLE).await;
    assert_eq!((lake.read_row_ids(TABLE).await, lake.read_row_ids(&entry).await), (vec![7], vec![1, 2, 3]));
}
