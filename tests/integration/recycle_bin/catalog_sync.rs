//! Drops that bypass lakebin.

use lakebin::domain::{ErrorKind, Note, Recoverability};
use lakebin::service::recycle_bin::{DropMode, SyncCatalog};
use lakebin::service::repair::Undelete;
use lakebin::storage::RequestKind;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

async fn sync_catalog(lake: &TestLake, catalog: &str) -> Vec<Option<Recoverability>> {
    lake.admin.run_change(SyncCatalog { catalog: catalog.into() }).await.unwrap();
    lake.list_entries().await.iter().map(|entry| entry.found).collect()
}

#[tokio::test]
async fn external_drop_is_detected_at_last_commit_and_never_expires() {
    let lake = TestLake::new().await;
    let writer = lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.run_scheduler_cycle().await;
    let observed_location = writer.get_metadata_location().await;
    let observed_metadata = writer.read_metadata().await;
    writer.append(&[2]).await;
    // A commit that fails on a conflict leaves a newer metadata file with the same predecessor.
    lake.advance_clock("1s");
    let failed_commit =
        lakebin::format::iceberg::Commit::from_updates(vec![lakebin::format::iceberg::Update::SetProperties {
            updates: [("a".into(), "b".into())].into(),
        }]);
    let storage = lakebin::storage::Storage::new(Default::default(), None);
    failed_commit
        .apply(&observed_metadata, &observed_location, lake.admin.service.clock().now())
        .unwrap()
        .write(&storage, Some(&observed_location))
        .await
        .unwrap();
    drop_bypassing_lakebin(&lake, TABLE).await;
    let files = lake.list_files("wh/t");

    lake.advance_clock("1m");
    lake.run_scheduler_cycle().await;
    lake.advance_clock("400d");
    lake.run_scheduler_cycle().await;
    let entry = lake.list_entries().await.remove(0);
    assert_eq!((entry.found, entry.expires_at, lake.list_files("wh/t")), (Some(Recoverability::Intact), None, files));
    lake.recover_entry(TABLE).await.unwrap();
    assert_eq!((lake.read_row_ids(TABLE).await, sync_catalog(&lake, "prod").await), (vec![1, 2], vec![]));
}

#[tokio::test]
async fn renames_outages_and_own_drops_are_not_detected_as_external_drops() {
    let lake = TestLake::new().await;
    for table in ["renamed", "broken", "moved", "purged", "unregistered", "dropped"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[1]).await;
    }
    assert_eq!(sync_catalog(&lake, "prod").await, []);
    let renamed = lake.open_writer("prod.sales.renamed");
    renamed.append(&[2]).await;
    lake.open_catalog("prod")
        .rename_table(&renamed.load_pointer().await.unwrap(), &parse_name("prod.sales.other"))
        .await
        .unwrap();
    let broken = lake.open_writer("prod.sales.broken");
    broken.append(&[2]).await;
    lake.open_writer("other.db.moved")
        .register(&lake.open_writer("prod.sales.moved").get_metadata_location().await)
        .await;
    drop_bypassing_lakebin(&lake, "prod.sales.moved").await;
    lake.apply_and_wait(build_drop_request("prod.sales.purged", DropMode::Purge)).await.unwrap();
    lake.apply_and_wait(build_drop_request("prod.sales.unregistered", DropMode::KeepFiles)).await.unwrap();
    lake.drop_table("prod.sales.dropped").await;
    std::fs::remove_file(broken.get_metadata_location().await.path()).unwrap();

    lake.faults.fail_when(|_, file| file.as_str().contains("/renamed/"));
    assert_eq!(sync_catalog(&lake, "prod").await, [None]);
    lake.faults.clear();
    assert_eq!(sync_catalog(&lake, "prod").await, [None]);
}

#[tokio::test]
async fn sync_of_unchanged_tables_reads_no_file() {
    let lake = TestLake::new().await;
    for index in 0..50 {
        lake.create_table(&format!("{TABLE}{index}"), &format!("wh/t{index}"), &[]).await;
    }
    sync_catalog(&lake, "prod").await;
    lake.open_writer("prod.sales.t7").append(&[1]).await;
    for expected_read_count in [1, 0] {
        lake.faults.clear();
        sync_catalog(&lake, "prod").await;
        assert_eq!(
            lake.faults.requests.lock().iter().filter(|(request, _)| *request == RequestKind::Read).count(),
            expected_read_count
        );
    }
}

#[tokio::test]
async fn purged_table_is_unrecoverable_and_reregistered_table_leaves_the_bin() {
    let lake = TestLake::new().await;
    let metadata = lake.create_table(TABLE, "wh/t", &[1]).await.get_metadata_location().await;
    lake.create_table("prod.sales.purged", "wh/purged", &[1]).await;
    lake.create_table("prod.sales.junk", "wh/junk", &[1]).await;
    sync_catalog(&lake, "prod").await;
    drop_bypassing_lakebin(&lake, TABLE).await;
    assert_eq!(sync_catalog(&lake, "prod").await, [Some(Recoverability::Intact)]);
    lake.open_writer(TABLE).register(&metadata).await;
    drop_bypassing_lakebin(&lake, "prod.sales.purged").await;
    std::fs::remove_dir_all(lake.root.join("wh/purged")).unwrap();
    assert_eq!(sync_catalog(&lake, "prod").await, [Some(Recoverability::Lost)]);
    assert_any!(
        expect_error(lake.recover_entry("prod.sales.purged").await, ErrorKind::NoSuchFile).notes,
        Note::UnrecoverableWithoutFile
    );
    lake.delete_entry(&lake.drop_table("prod.sales.junk").await).await;
    lake.delete_entry("prod.sales.purged").await;
    assert_eq!((lake.read_row_ids(TABLE).await, sync_catalog(&lake, "prod").await), (vec![1], vec![]));
}

#[tokio::test]
async fn table_replaced_between_syncs_is_detected_and_recoverable() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    sync_catalog(&lake, "prod").await;
    drop_bypassing_lakebin(&lake, TABLE).await;
    lake.create_table(TABLE, "wh/t", &[2, 3]).await;
    assert_eq!(sync_catalog(&lake, "prod").await, [Some(Recoverability::Intact)]);
    lake.run_scheduler_cycle().await;
    let request =
        lakebin::service::recycle_bin::Recover { new_name: Some(parse_name("old")), ..build_recover_request(TABLE) };
    lake.admin.run_change(request).await.unwrap();
    lake.admin.service.wait_for_tasks().await;
    assert_eq!((lake.read_row_ids("prod.sales.old").await, lake.read_row_ids(TABLE).await), (vec![1], vec![2, 3]));
    assert_eq!(sync_catalog(&lake, "prod").await, []);
}

#[tokio::test]
async fn deleted_delta_directory_is_detected_and_missing_warehouse_is_an_outage() {
    let lake = TestLake::with_settings("[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'").await;
    lake.append_delta_rows("delta/db/t", 1, &[1]).await;
    sync_catalog(&lake, "lake").await;
    std::fs::rename(lake.root.join("delta"), lake.root.join("unmounted")).unwrap();
    assert_any!(
        expect_error(lake.admin.run_change(SyncCatalog { catalog: "lake".into() }).await, ErrorKind::Failed).notes,
        Note::NoDropRecorded
    );
    std::fs::rename(lake.root.join("unmounted"), lake.root.join("delta")).unwrap();
    std::fs::remove_dir_all(lake.root.join("delta/db/t")).unwrap();
    lake.append_delta_rows("delta/db/t", 1, &[2]).await;
    assert_eq!(sync_catalog(&lake, "lake").await, [Some(Recoverability::Lost)]);
    lake.delete_entry("lake.db.t").await;
    assert_eq!(lake.read_row_ids("lake.db.t").await, [2]);
}

#[tokio::test]
async fn unobserved_table_is_undeleted_by_name() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/sales/t", &[1]).await;
    let unobserved_table = "prod.sales.u";
    lake.create_table("prod.sales.draft", "wh/sales/u", &[2]).await;
    drop_bypassing_lakebin(&lake, "prod.sales.draft").await;
    let outcome = lake
        .apply_and_wait(Undelete { name: parse_name(unobserved_table), since: None, location: None })
        .await
        .unwrap();
    lake.wait_for_results(outcome).await;
    assert_eq!(lake.read_row_ids(unobserved_table).await, [2]);
}
