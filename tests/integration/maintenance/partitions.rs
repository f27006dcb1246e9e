//! Dropping and recovering partitions of Iceberg tables.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{Access, Confirmation, EntryKind, Note, Reason};
use lakebin::format::iceberg::SampleFile;
use lakebin::service::maintenance::{CleanSnapshots, DropPartition};
use lakebin::service::recycle_bin::Hold;
use serde_json::{Value, json};

use crate::support::partitions::*;
use crate::support::*;

#[tokio::test]
async fn partition_recovery_keeps_later_writes_in_every_format_version() {
    for version in ["1", "2", "3"] {
        let lake = TestLake::new().await;
        let table = create_regions_table(&lake, version).await;
        let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
        let entry = ana
            .apply_plan(build_partition_request(TABLE, "c=north"), &Confirmation::Force)
            .await
            .unwrap()
            .entry
            .unwrap();
        assert_eq!((lake.read_row_ids(TABLE).await, lake.read_row_ids(entry.as_str()).await), (vec![3, 4], vec![1, 2]));
        drop_partition(&lake, "c=null").await;
        table.append_to_partition(json!(["south"]), &[&["5"]]).await;
        lake.advance_clock("6d");
        lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
            .await;

        ana.run_change(build_recover_request(entry.as_str())).await.unwrap();
        assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3, 5]);
        assert_eq!(lake.list_entries().await[0].kind, EntryKind::Partition);
    }
}

#[tokio::test]
async fn date_filter_drops_exactly_that_day() {
    let lake = TestLake::new().await;
    let table =
        lake.create_table_with(TABLE, "wh/t", build_partitioned_definition("timestamptz", "c_day", "day", "2")).await;
    for (id, time) in [
        ("1", "2026-02-28T23:59:59Z"),
        ("2", "2026-03-01T00:00:00Z"),
        ("3", "2026-03-01T23:59:59Z"),
        ("4", "2026-03-02T00:00:00Z"),
    ] {
        table.append_to_partition(json!([&time[..10]]), &[&[id, time]]).await;
    }
    assert_reason!(
        lake.admin.create_plan(build_partition_request(TABLE, "c=2026-03-01 12")).await,
        Refused,
        Reason::FileSpansFilter { .. }
    );
    assert_reason!(
        lake.admin.create_plan(build_partition_request(TABLE, "c=2026-04-01")).await,
        NotFound,
        Reason::EmptyPartition { .. }
    );
    assert_reason!(
        lake.admin.create_plan(build_partition_request(TABLE, "c=01/03/2026")).await,
        Invalid,
        Reason::InvalidPartitionValue { .. }
    );
    assert_fails(
        lake.admin.create_plan(build_partition_request(TABLE, "id=1")).await,
        Invalid,
        "not partitioned by id",
    );
    for (filter, remaining_ids) in
        [("c=2026-03-01", vec![1, 4]), ("c_day=2026-03-01", vec![1, 4]), ("c=2026-03", vec![1])]
    {
        let entry = drop_partition(&lake, filter).await;
        assert_eq!(lake.read_row_ids(TABLE).await, remaining_ids);
        lake.recover_entry(&entry).await.unwrap();
    }
}

#[tokio::test]
async fn files_of_an_older_coarser_spec_are_dropped_only_if_fully_matched() {
    let lake = TestLake::new().await;
    let table =
        lake.create_table_with(TABLE, "wh/t", build_partitioned_definition("date", "c_month", "month", "2")).await;
    table.append_to_partition(json!([674]), &[&["1", "2026-03-01"], &["2", "2026-03-20"]]).await;
    let spec = json!({"fields": [{"source-id": 2, "name": "c_day", "transform": "day"}]});
    table
        .commit_updates(json!([{"action": "add-spec", "spec": spec}, {"action": "set-default-spec", "spec-id": -1}]))
        .await;
    table.append_to_partition(json!(["2026-03-21"]), &[&["3", "2026-03-21"]]).await;
    table.append_to_partition(json!(["2026-04-01"]), &[&["4", "2026-04-01"]]).await;
    assert_reason!(
        lake.admin.create_plan(build_partition_request(TABLE, "c=2026-03-21")).await,
        Refused,
        Reason::FileSpansFilter { .. }
    );
    let entry = drop_partition(&lake, "c=2026-03").await;
    assert_eq!(lake.read_row_ids(TABLE).await, [4]);
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn old_deletes_keep_applying_and_new_rows_or_deletes_refuse_the_recovery() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let write_equality_delete = async |id| {
        table
            .commit_files(&[SampleFile {
                is_equality_delete: true,
                partition: vec![json!("north")],
                ..table.build_data_file(&[id]).await
            }])
            .await
    };
    write_equality_delete(1).await;
    table.append_to_partition(json!(["north"]), &[&["1"]]).await;
    write_equality_delete(2).await;
    lake.recover_entry(&drop_partition(&lake, "c=north").await).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 3, 4], "the second 1 is newer than its delete");

    let entry = drop_partition(&lake, "c=north").await;
    let drop_snapshot_id = table.get_snapshot_id().await;
    table.append_to_partition(json!(["north"]), &[&["9"]]).await;
    assert_reason!(lake.recover_entry(&entry).await, Refused, Reason::PartitionHasRows { .. });
    lake.apply_and_wait(build_restore_request(TABLE, drop_snapshot_id)).await.unwrap();
    write_equality_delete(1).await;
    assert_reason!(lake.recover_entry(&entry).await, Refused, Reason::LaterEqualityDeletes { .. });
}

#[tokio::test]
async fn rest_commits_cannot_remove_a_pin() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let server = lake.start_server().await;
    let pinned_snapshot_id = table.get_snapshot_id().await;
    let entry = drop_partition(&lake, "c=north").await;
    let get_commit_status = async |update: Value| {
        server.send_request("POST /v1/prod/namespaces/sales/tables/t", json!({"updates": [update]})).await.0
    };
    assert_eq!(
        get_commit_status(json!({"action": "remove-snapshot-ref", "ref-name": format!("lakebin-pin-{entry}")})).await,
        403
    );
    assert_eq!(
        get_commit_status(json!({"action": "remove-snapshots", "snapshot-ids": [pinned_snapshot_id]})).await,
        403
    );
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(
        get_commit_status(json!({"action": "remove-snapshot-ref", "ref-name": format!("lakebin-recovered-{entry}")}))
            .await,
        403
    );
    lake.advance_clock("5d");
    let expiry = lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap();
    assert_eq!(
        get_commit_status(json!({"action": "remove-snapshot-ref", "ref-name": format!("lakebin-expiry-{expiry}-0")}))
            .await,
        403
    );
    lake.delete_entry(expiry.as_str()).await;
    assert_eq!(
        table.read_metadata_json().await["refs"].as_object().unwrap().len(),
        1,
        "the pin must expire with the snapshot that dropped the partition"
    );
}

#[tokio::test]
async fn recovered_partition_pin_is_kept_only_while_it_protects_files() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let entry = drop_partition(&lake, "c=north").await;
    let drop_snapshot_id = table.get_snapshot_id().await;
    table.create_tag("v1").await;
    lake.recover_entry(&entry).await.unwrap();
    lake.advance_clock("6d");
    let pin = format!("lakebin-recovered-{entry}");
    lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap();
    assert!(
        table.read_metadata_json().await["refs"].get(&pin).is_some(),
        "the pin must remain: a tag retains the drop snapshot, and main references the files"
    );

    lake.apply_and_wait(build_restore_request(TABLE, drop_snapshot_id)).await.unwrap();
    lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
        .await;
    assert!(table.read_metadata_json().await["refs"].get(&pin).is_none());
    assert_eq!((lake.read_row_ids(TABLE).await, lake.list_files("wh/sales/t/data").len()), (vec![3, 4], 2));
}

#[tokio::test]
async fn recovering_an_expiry_restores_the_recovered_partition_pin() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let entry = drop_partition(&lake, "c=north").await;
    let drop_snapshot_id = table.get_snapshot_id().await;
    lake.recover_entry(&entry).await.unwrap();
    lake.apply_and_wait(build_restore_request(TABLE, drop_snapshot_id)).await.unwrap();
    for retained_count in [2, 1] {
        lake.advance_clock("6d");
        let expiry = lake
            .apply_and_wait(CleanSnapshots { retain_last: Some(retained_count), ..build_expiry_request(TABLE, "") })
            .await
            .unwrap();
        lake.recover_entry(expiry.entry.unwrap().as_str()).await.unwrap();
        assert!(table.read_metadata_json().await["refs"].get(format!("lakebin-recovered-{entry}")).is_some());
    }
}

#[tokio::test]
async fn entry_expiry_removes_only_the_pin() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    drop_partition(&lake, "c=north").await;
    lake.advance_clock("7d");
    lake.run_scheduler_cycle().await;
    assert_eq!(
        (
            lake.list_files("wh/sales/t/data").len(),
            lake.list_files("wh/.Trash").len(),
            table.read_metadata_json().await["refs"].as_object().unwrap().len()
        ),
        (4, 0, 1)
    );
    lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
        .await;
    assert_eq!((lake.list_files("wh/sales/t/data").len(), lake.read_row_ids(TABLE).await), (2, vec![3, 4]));
}

#[tokio::test]
async fn delete_and_purge_remove_files_immediately_and_list_affected_snapshots() {
    for purge in [false, true] {
        let lake = TestLake::new().await;
        let table = create_regions_table(&lake, "2").await;
        let snapshot_id = table.get_snapshot_id().await.to_string();
        let plan = match purge {
            true => lake
                .admin
                .create_plan(DropPartition { purge, ..build_partition_request(TABLE, "c=north") })
                .await
                .unwrap(),
            false => {
                lake.admin.create_plan(build_delete_request(&drop_partition(&lake, "c=north").await)).await.unwrap()
            }
        };
        assert!(plan.permanent && plan.items.iter().any(|item| item.id == snapshot_id), "{plan:?}");
        if purge {
            lake.apply_and_wait(DropPartition { purge, ..build_partition_request(TABLE, "c=north") }).await
        } else {
            lake.apply_and_wait(build_delete_request(TABLE)).await
        }
        .unwrap();
        assert_eq!(
            (
                lake.list_files("wh/sales/t/data").len(),
                lake.read_row_ids(TABLE).await,
                lake.list_entry_names().await.len()
            ),
            (2, vec![3, 4], 0)
        );
    }
}

#[tokio::test]
async fn tag_keeps_a_purged_partitions_files() {
    let lake = TestLake::new().await;
    create_regions_table(&lake, "2").await.create_tag("audit").await;
    let request = DropPartition { purge: true, ..build_partition_request(TABLE, "c=north") };
    assert!(
        lake.admin
            .create_plan(request.clone())
            .await
            .unwrap()
            .notes
            .iter()
            .any(|note| matches!(note, Note::FilesStayReferenced { file_count: 2 }))
    );
    lake.apply_and_wait(request).await.unwrap();
    assert_eq!((lake.list_files("wh/sales/t/data").len(), lake.read_row_ids(TABLE).await), (4, vec![3, 4]));
}

#[tokio::test]
async fn crash_at_any_request_loses_no_row() {
    for index in 0.. {
        // Use a new fixture for each `index`: in a reused one, the request count grows faster than `index`.
        let mut lake = TestLake::new().await;
        create_regions_table(&lake, "2").await;
        lake.faults.crash_at(index);
        let client = lakebin::client::Client::Local(lake.admin.clone());
        if client.apply_plan(build_partition_request(TABLE, "c=north"), Confirmation::Force).await.is_ok() {
            let _ = client.run_change(build_recover_request(TABLE)).await;
        }
        let has_crashed = lake.faults.has_crashed();
        lake.restart().await;
        if !lake.list_entry_names().await.is_empty() {
            lake.recover_entry(TABLE).await.unwrap();
        }
        assert_eq!(
            (lake.read_row_ids(TABLE).await, lake.list_files("wh/.Trash").len()),
            (vec![1, 2, 3, 4], 0),
            "at request {index}"
        );
        if !has_crashed {
            break;
        }
    }
}

#[tokio::test]
async fn partition_entry_of_dropped_table_is_deleted_only_with_the_table() {
    let lake = TestLake::new().await;
    create_regions_table(&lake, "2").await;
    let entry = drop_partition(&lake, "c=north").await;
    let table = lake.drop_table(TABLE).await;
    assert!(lake.try_delete_entry(&entry).await.message.contains("its table is in the bin"));
    assert_eq!(lake.admin.create_plan(build_delete_request(&table)).await.unwrap().items.len(), 2);
    lake.delete_entry(&table).await;
    assert!(lake.list_files("wh").is_empty() && lake.list_entry_names().await.is_empty());
}

#[tokio::test]
async fn unsafe_partition_recovery_is_refused() {
    let lake = TestLake::new().await;
    let table = create_regions_table(&lake, "2").await;
    let entry = drop_partition(&lake, "c=north").await;
    lake.admin.run_change(Hold { entry: entry.clone(), on: true }).await.unwrap();
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    assert_reason!(ana.run_change(build_recover_request(&entry)).await, Forbidden, Reason::NotAdministrator { .. });

    table.edit_metadata(|json| json["schemas"][0]["fields"][0]["required"] = true.into()).await;
    assert_reason!(lake.recover_entry(&entry).await, Refused, Reason::ColumnBecameRequired { .. });
    table.edit_metadata(|json| json["schemas"][0]["fields"][0]["required"] = false.into()).await;

    table
        .commit_updates(
            json!([{"action": "add-spec", "spec": {"fields": []}}, {"action": "set-default-spec", "spec-id": -1}]),
        )
        .await;
    table.append(&[5]).await;
    assert_reason!(lake.recover_entry(&entry).await, Refused, Reason::PartitionMayHaveRows { .. });
}
