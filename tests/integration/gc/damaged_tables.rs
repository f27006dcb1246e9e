//! A table that cannot be read blocks only the deletions that it may concern.

use lakebin::domain::{Access, OperationStatus};
use lakebin::service::tables::SetProperties;
use serde_json::json;

use crate::support::*;

const DELTA_CATALOG: &str = "[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'\n";

async fn create_entry(lake: &TestLake, table: &str) -> String {
    lake.create_table(&format!("prod.sales.{table}"), &format!("wh/sales/{table}"), &[1]).await;
    lake.drop_table(&format!("prod.sales.{table}")).await
}

async fn name_missing_manifest_list(table: &TableWriter) {
    table
        .edit_metadata(|metadata| {
            let missing = format!("{}/metadata/missing.avro", metadata["location"].as_str().unwrap());
            metadata["snapshots"][0]["manifest-list"] = missing.into();
        })
        .await;
}

#[tokio::test]
async fn a_table_that_was_never_readable_protects_its_warehouse_only() {
    let lake = TestLake::new().await;
    name_missing_manifest_list(&lake.create_table("other.db.damaged", "other/db/damaged", &[1]).await).await;
    lake.delete_entry(&create_entry(&lake, "first").await).await;

    name_missing_manifest_list(&lake.create_table("prod.sales.damaged", "wh/sales/damaged", &[1]).await).await;

    assert_eq!(lake.try_delete_entry(&create_entry(&lake, "second").await).await.status, OperationStatus::Refused);
}

#[tokio::test]
async fn a_damaged_table_protects_the_prefixes_that_it_was_seen_to_reference() {
    let lake = TestLake::new().await;
    let lender = lake.create_table("prod.sales.lender", "wh/sales/lender", &[]).await;
    let shared_file = lender.build_data_file(&[1]).await;
    let borrower = lake.create_table("prod.sales.borrower", "wh/sales/borrower", &[]).await;
    for table in [&lender, &borrower] {
        table.commit_files(std::slice::from_ref(&shared_file)).await;
    }
    lake.delete_entry(&create_entry(&lake, "first").await).await;

    name_missing_manifest_list(&borrower).await;

    lake.delete_entry(&create_entry(&lake, "second").await).await;
    let lender_id = lake.drop_table("prod.sales.lender").await;
    assert_eq!(lake.try_delete_entry(&lender_id).await.status, OperationStatus::Refused);
    assert_eq!(lake.read_row_ids(&lender_id).await, [1]);
}

#[tokio::test]
async fn a_readable_reference_protects_its_prefix_from_then_on() {
    let lake = TestLake::new().await;
    let lender = lake.create_table("prod.sales.lender", "wh/sales/lender", &[]).await;
    let borrower = lake.create_table("other.db.borrower", "other/db/borrower", &[]).await;
    lake.delete_entry(&create_entry(&lake, "first").await).await;
    for id in [1, 2] {
        let shared_file = lender.build_data_file(&[id]).await;
        for table in [&lender, &borrower] {
            table.commit_files(std::slice::from_ref(&shared_file)).await;
        }
    }
    let manifests = lake.list_files("other/db/borrower");
    let manifest = manifests.iter().find(|file| file.ends_with("-m0.avro")).unwrap();
    std::fs::write(lake.root.join("other/db/borrower").join(manifest), "truncated").unwrap();

    let lender_id = lake.drop_table("prod.sales.lender").await;

    assert_eq!(lake.try_delete_entry(&lender_id).await.status, OperationStatus::Refused);
    assert_eq!(lake.read_row_ids(&lender_id).await, [1, 2]);
}

#[tokio::test]
async fn references_survive_a_move_of_the_warehouse_behind_a_symlink() {
    let lake = TestLake::new().await;
    let lender = lake.create_table("prod.sales.lender", "wh/sales/lender", &[]).await;
    let shared_file = lender.build_data_file(&[1]).await;
    for table in [&lender, &lake.create_table("other.db.borrower", "other/db/borrower", &[]).await] {
        table.commit_files(std::slice::from_ref(&shared_file)).await;
    }
    lake.delete_entry(&create_entry(&lake, "first").await).await;
    std::fs::rename(lake.root.join("wh"), lake.root.join("moved")).unwrap();
    std::os::unix::fs::symlink(lake.root.join("moved"), lake.root.join("wh")).unwrap();

    lake.delete_entry(&lake.drop_table("prod.sales.lender").await).await;

    assert_eq!(lake.read_row_ids("other.db.borrower").await, [1]);
}

#[tokio::test]
async fn an_editors_damaged_table_blocks_only_its_own_database() {
    let lake = TestLake::new().await;
    lake.create_database("prod.web").await;
    let (editor, _) = lake.create_user("editor", &[(Access::Edit, "prod.web")]).await;
    let damaged = lake.create_table("prod.web.damaged", "wh/web/damaged", &[1]).await;
    let set = [("team".to_owned(), "web".to_owned())].into();
    editor.run_change(SetProperties { name: parse_name("prod.web.damaged"), set, remove: Vec::new() }).await.unwrap();
    name_missing_manifest_list(&damaged).await;
    lake.create_table("prod.web.hits", "wh/web/hits", &[1]).await;

    lake.delete_entry(&create_entry(&lake, "orders").await).await;

    assert_eq!(lake.try_delete_entry(&lake.drop_table("prod.web.hits").await).await.status, OperationStatus::Refused);
}

#[tokio::test]
async fn a_delta_table_with_an_unknown_feature_blocks_no_other_warehouse() {
    let lake = TestLake::with_settings(DELTA_CATALOG).await;
    lake.append_delta_rows("delta/db/managed", 1, &[1]).await;
    let features = ["catalogManaged"];
    let protocol = json!({"protocol":
        {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}});
    let log = lake.root.join("delta/db/managed/_delta_log");
    let version = lake.list_files("delta/db/managed/_delta_log").len();
    std::fs::write(log.join(format!("{version:020}.json")), protocol.to_string()).unwrap();

    lake.delete_entry(&create_entry(&lake, "orders").await).await;

    assert!(lake.list_files("wh").is_empty());
}
