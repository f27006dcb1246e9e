//! A commit changes only the fields that its updates name.

use lakebin::domain::{EntryKind, ErrorKind, Reason};
use lakebin::format::iceberg::Commit;
use lakebin::service::tables::{Freeze, SetProperties, ShowTable};
use serde_json::json;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

fn build_set_request(key: &str) -> SetProperties {
    SetProperties { name: parse_name(TABLE), set: [(key.into(), "1".into())].into(), remove: Vec::new() }
}

#[tokio::test]
async fn tags_of_v1_unknown_types_and_unknown_fields_survive_drop_recover_and_commit() {
    let lake = TestLake::new().await;
    let table = lake.create_table_with(TABLE, "wh/t", json!({"properties": {"format-version": "1"}})).await;
    table.append(&[1]).await;
    table.create_tag("audit").await;
    let pending_edit = table.edit_metadata(|json| {
        json["schemas"][0]["fields"][1]["type"] = "geometry(srid:4326)".into();
        json["partition-specs"][0]["fields"] =
            json!([{"source-id": 1, "field-id": 1000, "name": "order date", "transform": "zorder[3]"}]);
        (json["schema"], json["partition-spec"]) =
            (json["schemas"][0].clone(), json["partition-specs"][0]["fields"].clone());
        (json["last-partition-id"], json["vendor-field"], json["snapshots"][0]["vendor-field"]) =
            (1000.into(), json!({"a": 1}), 2.into());
    });
    pending_edit.await;
    let mut expected = table.read_metadata_json().await;

    lake.recover_entry(&lake.drop_table(TABLE).await).await.unwrap();
    lake.admin.run_change(build_set_request("touched")).await.unwrap();
    let after = table.read_metadata_json().await;
    expected["properties"]["touched"] = "1".into();
    (expected["last-updated-ms"], expected["metadata-log"]) =
        (after["last-updated-ms"].clone(), after["metadata-log"].clone());
    assert_eq!(after, expected);
    assert_eq!(
        lake.admin.run_query(ShowTable { name: parse_name(TABLE) }).await.unwrap().summary.columns[1].kind,
        "geometry(srid:4326)"
    );
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert!(lake.list_files("wh").is_empty());
}

#[tokio::test]
async fn early_v1_file_without_a_uuid_or_a_manifest_list_works() {
    let lake = TestLake::new().await;
    let table = lake.create_table_with(TABLE, "wh/t", json!({"properties": {"format-version": "1"}})).await;
    table.append(&[1]).await;
    let manifest = lake
        .get_location("wh/t")
        .join(&lake.list_files("wh/t").into_iter().find(|file| file.ends_with("-m0.avro")).unwrap());
    let pending_edit = table.edit_metadata(|json| {
        let retained_keys = [
            "format-version",
            "location",
            "last-updated-ms",
            "last-column-id",
            "schema",
            "partition-spec",
            "current-snapshot-id",
        ];
        json.as_object_mut().unwrap().retain(|key, _| retained_keys.contains(&key.as_str()));
        json["snapshots"] =
            json!([{"snapshot-id": json["current-snapshot-id"], "timestamp-ms": 1, "manifests": [manifest]}]);
    });
    pending_edit.await;
    lake.recover_entry(&lake.drop_table(TABLE).await).await.unwrap();
    lake.admin.run_change(build_set_request("touched")).await.unwrap();
    assert_eq!(table.read_metadata_json().await["refs"]["main"]["type"], "branch");
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert!(lake.list_files("wh/t/data").is_empty());
}

#[tokio::test]
async fn frozen_table_refuses_commits_until_it_is_unfrozen() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.admin.run_change(Freeze { name: parse_name(TABLE), on: true }).await.unwrap();
    assert_reason!(lake.admin.run_change(build_set_request("a")).await, ErrorKind::Refused, Reason::Frozen { .. });
    lake.admin.run_change(Freeze { name: parse_name(TABLE), on: false }).await.unwrap();
    lake.admin.run_change(build_set_request("a")).await.unwrap();
}

#[tokio::test]
async fn multi_table_transaction_is_atomic() {
    let lake = TestLake::new().await;
    let tables = [lake.create_table(TABLE, "wh/t", &[1]).await, lake.create_table("prod.sales.u", "wh/u", &[1]).await];
    let build_commit = |snapshot: i64| {
        let requirement = json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot});
        serde_json::from_value::<Commit>(
            json!({"requirements": [requirement], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]}),
        )
        .unwrap()
    };
    let files = lake.list_files("wh");
    let valid_change = (parse_name(TABLE), build_commit(tables[0].get_snapshot_id().await));
    let stale_result = lake
        .admin
        .engine()
        .commit_tables(EntryKind::Table, &[valid_change.clone(), (parse_name("prod.sales.u"), build_commit(7))])
        .await;
    assert_fails(stale_result, ErrorKind::Conflict, "branch main has changed");
    assert_eq!(lake.list_files("wh"), files);
    lake.admin
        .engine()
        .commit_tables(
            EntryKind::Table,
            &[valid_change, (parse_name("prod.sales.u"), build_commit(tables[1].get_snapshot_id().await))],
        )
        .await
        .unwrap();
    for table in tables {
        assert_eq!(table.read_metadata_json().await["properties"]["k"], "v");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_commit_is_lost_between_two_processes() {
    let mut lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    let first = lake.admin.clone();
    lake.restart().await;
    let writers = (0..32).map(|writer| {
        let session = if writer % 2 == 0 { first.clone() } else { lake.admin.clone() };
        tokio::spawn(
            async move { session.run_change(build_set_request(&format!("writer-{writer}"))).await.map(|_| writer) },
        )
    });
    let committed: Vec<_> = futures::future::try_join_all(writers).await.unwrap().into_iter().flatten().collect();
    let properties = table.read_metadata_json().await["properties"].clone();
    assert!(committed.len() >= 16 && committed.iter().all(|writer| properties[format!("writer-{writer}")] == "1"));
    assert_eq!(lake.list_files("wh").len(), committed.len() + 1, "failed commits must leave no metadata file");
}

#[tokio::test]
async fn delete_after_commit_retains_metadata_of_a_duplicate_registration() {
    let lake = TestLake::new().await;
    let properties =
        json!({"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"});
    let table = lake.create_table_with(TABLE, "wh/t", json!({"properties": properties})).await;
    for key in ["a", "b", "c"] {
        lake.admin.run_change(build_set_request(key)).await.unwrap();
    }
    assert_eq!(lake.list_files("wh").len(), 2);
    lake.open_writer("other.db.twin").register(&table.get_metadata_location().await).await;
    for key in ["d", "e", "f"] {
        lake.admin.run_change(build_set_request(key)).await.unwrap();
    }
    assert!(lake.read_row_ids("other.db.twin").await.is_empty());
}
