//! An Iceberg table, its duplicate registrations, and later tables at the same location.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{Note, Reason};
use lakebin::service::recycle_bin::{DropMode, Release, Rename, SyncCatalog};
use serde_json::json;

use crate::support::partitions::{TABLE, create_regions_table, drop_partition};
use crate::support::*;

const OTHER_TABLE: &str = "prod.sales.u";
const TABLE_DIRECTORY: &str = "wh/sales/t";

async fn sync_catalog(lake: &TestLake) -> Option<String> {
    lake.admin.run_change(SyncCatalog { catalog: "prod".into() }).await.unwrap().entry.map(|id| id.to_string())
}

#[tokio::test]
async fn table_registered_from_trash_survives_entry_deletion() {
    let lake = TestLake::new().await;
    let metadata = lake.create_table(TABLE, TABLE_DIRECTORY, &[1]).await.get_metadata_location().await;
    let entry = lake.drop_table(TABLE).await;
    lake.open_writer(OTHER_TABLE)
        .register(&metadata.to_trash_location(&lake.get_location(&format!("wh/.Trash/{entry}"))))
        .await;
    lake.delete_entry(&entry).await;
    assert_eq!(lake.read_row_ids(OTHER_TABLE).await, [1]);
}

#[tokio::test]
async fn partition_entry_belongs_to_the_remaining_registration() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let partition_entry = drop_partition(&lake, "c=north").await;
    let metadata = table.get_metadata_location().await;
    lake.open_writer(OTHER_TABLE).register(&metadata).await;
    lake.apply_and_wait(build_drop_request(OTHER_TABLE, DropMode::KeepFiles)).await.unwrap();

    sync_catalog(&lake).await;
    drop_bypassing_lakebin(&lake, TABLE).await;
    let detected_entry = sync_catalog(&lake).await.unwrap();
    lake.open_writer(OTHER_TABLE).register(&metadata).await;
    lake.delete_entry(&detected_entry).await;
    lake.recover_entry(&partition_entry).await.unwrap();
    assert_eq!(lake.read_row_ids(OTHER_TABLE).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn partition_recovery_follows_location_change_and_rename() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let partition_entry = drop_partition(&lake, "c=north").await;
    table.commit_updates(json!([{"action": "set-location", "location": lake.get_location("wh/elsewhere")}])).await;
    let entry = lake.drop_table(TABLE).await;
    assert_reason!(lake.recover_entry(&partition_entry).await, Refused, Reason::ParentTableInBin { .. });
    lake.recover_entry(&entry).await.unwrap();
    lake.admin
        .run_change(Rename { name: parse_name(TABLE), new_name: parse_name(OTHER_TABLE), kind: None })
        .await
        .unwrap();
    lake.recover_entry(&partition_entry).await.unwrap();
    assert_eq!(lake.read_row_ids(OTHER_TABLE).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn relocation_leaves_no_orphans_and_keeps_partition_recoverable() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let partition_entry = drop_partition(&lake, "c=north").await;
    let entry = lake.drop_table(TABLE).await;
    lake.create_table(OTHER_TABLE, TABLE_DIRECTORY, &[7]).await;
    assert_reason!(
        lake.apply_and_wait(Release { entry: entry.clone() }).await,
        Refused,
        Reason::ReleaseDirectoryTaken { .. }
    );
    lake.recover_entry(&entry).await.unwrap();
    let directory = table.read_metadata().await.location().unwrap();
    assert!(
        lake.list_files(directory.join("data").path().to_str().unwrap()).iter().all(|file| file.ends_with(".parquet"))
    );
    lake.recover_entry(&partition_entry).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn relocation_includes_files_under_previous_write_paths() {
    let lake = TestLake::with_settings("trash = 'move'").await;
    let table = lake
        .create_table_with(
            TABLE,
            TABLE_DIRECTORY,
            json!({"properties": {"write.data.path": lake.get_location("wh/old")}}),
        )
        .await;
    table.append_at(&lake.get_location("wh/old/a.parquet"), &[1]).await;
    table.commit_updates(json!([{"action": "remove-properties", "removals": ["write.data.path"]}])).await;
    let entry = lake.drop_table(TABLE).await;
    lake.create_table(OTHER_TABLE, TABLE_DIRECTORY, &[7]).await;
    // Unreadable metadata blocks the deletion of the remaining files, which would restore the file from the trash.
    std::fs::remove_file(
        lake.create_table("prod.sales.broken", "wh/broken", &[]).await.get_metadata_location().await.path(),
    )
    .unwrap();
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1]);
}

#[tokio::test]
async fn successor_is_detected_with_a_custom_metadata_path() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, TABLE_DIRECTORY, &[1]).await;
    let entry = lake.drop_table(TABLE).await;
    lake.create_table_with(
        OTHER_TABLE,
        TABLE_DIRECTORY,
        json!({"properties": {"write.metadata.path": lake.get_location("wh/meta")}}),
    )
    .await;
    sync_catalog(&lake).await;
    assert_any!(lake.recover_entry(&entry).await.unwrap().message.notes, Note::Relocated { .. });
}

#[tokio::test]
async fn table_with_two_dropped_registrations_survives_successors_cleanup() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, TABLE_DIRECTORY, &[]).await;
    let file = table.append(&[1]).await;
    lake.open_writer(OTHER_TABLE).register(&table.get_metadata_location().await).await;
    let entries = [lake.drop_table(OTHER_TABLE).await, lake.drop_table(TABLE).await];
    lake.create_table(TABLE, TABLE_DIRECTORY, &[7]).await;
    lake.run_scheduler_cycle().await;
    // Simulates the successor's orphan file removal.
    std::fs::remove_file(file.path()).unwrap();
    assert_eq!((lake.read_row_ids(&entries[0]).await, lake.read_row_ids(&entries[1]).await), (vec![1], vec![1]));
}

#[tokio::test]
async fn detected_drop_of_duplicate_registration_includes_later_commits() {
    let lake = TestLake::new().await;
    lake.open_writer(OTHER_TABLE)
        .register(&lake.create_table(TABLE, TABLE_DIRECTORY, &[1]).await.get_metadata_location().await)
        .await;
    lake.drop_table(TABLE).await;
    lake.open_writer(OTHER_TABLE).append(&[2]).await;
    sync_catalog(&lake).await;
    drop_bypassing_lakebin(&lake, OTHER_TABLE).await;
    assert_eq!(lake.read_row_ids(&sync_catalog(&lake).await.unwrap()).await, [1, 2]);
}
