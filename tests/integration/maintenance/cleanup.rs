//! Orphan files and snapshot expiry of Iceberg tables.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{Confirmation, ExternalReason, Note, OperationStatus, Reason};
use lakebin::service::maintenance::{CleanOrphans, CleanSnapshots, ShowUsage};
use lakebin::service::recycle_bin::{Disable, DropMode, Hold};
use serde_json::json;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

async fn list_snapshot_ids(lake: &TestLake) -> Vec<i64> {
    let json = lake.open_writer(TABLE).read_metadata_json().await;
    json["snapshots"].as_array().unwrap().iter().map(|snapshot| snapshot["snapshot-id"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn only_old_unreferenced_files_are_orphans() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let first = table.get_snapshot_id().await;
    table.create_tag("old").await;
    table.overwrite(&[2, 3]).await;
    table.delete_rows(&[3]).await;
    table
        .append_at(&format!("file:{}/wh/t/data/p=a%20ä #1//x.parquet", lake.root.display()).parse().unwrap(), &[4])
        .await;
    let build_statistics = |file| json!({"snapshot-id": first, "statistics-path": lake.write_file(file)});
    let [old, partition_statistics] =
        ["wh/t/metadata/old.stats", "wh/t/metadata/partitions.parquet"].map(build_statistics);
    table.commit_updates(json!([{"action": "set-statistics", "statistics": old}, {"action": "set-partition-statistics", "partition-statistics": partition_statistics}])).await;
    for retained_file in [
        "wh/t/metadata/version-hint.text",
        "wh/t/_SUCCESS",
        "wh/t/_tmp/x",
        "wh/t/data/_p=1/x.parquet",
        "wh/t_2/data/x.parquet",
    ] {
        lake.write_file(retained_file);
    }
    let orphan_files = ["wh/t/data/p=a%20ä #1/stray.parquet", "wh/t/metadata/stray.avro"];
    let files = lake.list_files("wh");
    for orphan_file in orphan_files.into_iter().chain(["wh/t/metadata/.stray.avro.crc"]) {
        lake.write_file(orphan_file);
    }
    lake.advance_clock("2d");
    assert!(lake.list_planned_files(build_orphans_request(TABLE)).await.is_empty());
    lake.advance_clock("1d");
    assert_eq!(lake.list_planned_files(build_orphans_request(TABLE)).await, orphan_files);
    assert_eq!(
        lake.list_planned_files(CleanOrphans {
            location: Some(lake.get_location("wh/t/metadata")),
            ..build_orphans_request(TABLE)
        })
        .await,
        orphan_files[1..]
    );
    assert_reason!(
        lake.admin
            .create_plan(CleanOrphans { location: Some(lake.get_location("wh/t_2")), ..build_orphans_request(TABLE) })
            .await,
        Invalid,
        Reason::OutsideManagedDirectories { .. }
    );
    assert_reason!(
        lake.admin.create_plan(CleanOrphans { older_than: "23h".parse().ok(), ..build_orphans_request(TABLE) }).await,
        Refused,
        Reason::OrphanAgeTooShort
    );

    let entry = lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap().entry.unwrap();
    assert!(
        lake.list_planned_files(build_orphans_request(TABLE)).await.is_empty(),
        "the orphan files are already in the bin"
    );
    lake.delete_entry(entry.as_str()).await;
    assert_eq!((lake.list_files("wh"), lake.read_row_ids(TABLE).await), (files, vec![2, 4]));
}

#[tokio::test]
async fn file_committed_after_the_scan_is_restored() {
    for settings in ["", "trash = 'move'"] {
        let lake = TestLake::with_settings(settings).await;
        let table = lake.create_table(TABLE, "wh/t", &[1]).await;
        let before = table.get_snapshot_id().await;
        let late_file = table.append(&[2]).await;
        let late_snapshot = table.read_metadata_json().await["snapshots"][1].clone();
        let build_set_main =
            |id| json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id});
        table
            .commit_updates(json!([
                build_set_main(json!(before)),
                {"action": "remove-snapshots", "snapshot-ids": [late_snapshot["snapshot-id"]]},
            ]))
            .await;
        table.edit_metadata(|json| json["last-sequence-number"] = 1.into()).await;
        lake.write_file("wh/t/data/dead.parquet");
        lake.advance_clock("3d");
        let entry = lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap().entry.unwrap();
        assert_eq!(late_file.path().exists(), settings.is_empty());

        table
            .commit_updates(json!([
                {"action": "add-snapshot", "snapshot": late_snapshot},
                build_set_main(late_snapshot["snapshot-id"].clone()),
            ]))
            .await;
        lake.run_scheduler_cycle().await;
        assert_eq!(lake.read_row_ids(TABLE).await, [1, 2], "the file must be restored before the entry expires");
        assert_eq!(lake.delete_entry(entry.as_str()).await.size.files, 1);
        assert_eq!(lake.read_row_ids(TABLE).await, [1, 2]);
    }
}

#[tokio::test]
async fn other_tables_files_are_never_orphans() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.create_table("other.db.inner", "wh/t/inner", &[1]).await;
    lake.create_table("other.db.unknown", "wh/t/unknown", &[1]).await;
    lake.apply_and_wait(build_drop_request("other.db.unknown", DropMode::KeepFiles)).await.unwrap();
    lake.append_delta_rows("wh/t/delta", 1, &[1]).await;
    lake.create_table("other.db.borrower", "other/b", &[])
        .await
        .append_at(&lake.get_location("wh/t/data/lent.parquet"), &[1])
        .await;
    lake.write_file("wh/t/data/stray.parquet");
    lake.write_file("wh/t/inner/data/in-flight.parquet");
    lake.advance_clock("3d");
    assert_eq!(lake.list_planned_files(build_orphans_request(TABLE)).await, ["wh/t/data/stray.parquet"]);

    lake.create_table("prod.sales.lodger", "wh/t", &[1]).await;
    let plan = lake.admin.create_plan(build_orphans_request(TABLE)).await.unwrap();
    assert!(plan.size.files == 0 && matches!(plan.notes[0], Note::SharedDirectorySkipped { .. }), "{plan:?}");
}

#[tokio::test]
async fn unknown_reachability_blocks_cleanup() {
    let lake = TestLake::new().await;
    lake.create_table_with("prod.sales.no_gc", "wh/no_gc", json!({"properties": {"gc.enabled": "false"}})).await;
    assert_reason!(
        lake.admin.create_plan(build_orphans_request("prod.sales.no_gc")).await,
        Refused,
        Reason::ExternalTable { reason: ExternalReason::GcDisabled, .. }
    );
    assert_reason!(
        lake.admin.create_plan(build_expiry_request("prod.sales.no_gc", "")).await,
        Refused,
        Reason::ExternalTable { reason: ExternalReason::GcDisabled, .. }
    );

    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    table.append_at(&lake.get_location("mounted/t/data/1.parquet"), &[1]).await;
    let alias = lake.write_file("wh/t/data/1.parquet");
    lake.advance_clock("3d");
    assert_reason!(lake.admin.create_plan(build_orphans_request(TABLE)).await, Refused, Reason::UnknownAlias { .. });
    std::fs::remove_file(alias).unwrap();

    lake.write_file("wh/t/data/a.parquet");
    let digest = lake.admin.create_plan(build_orphans_request(TABLE)).await.unwrap().digest;
    lake.write_file("wh/t/data/b.parquet");
    assert_reason!(
        lake.admin.apply_plan(build_orphans_request(TABLE), &Confirmation::Digest(digest)).await,
        Conflict,
        Reason::StalePlan
    );
    let manifest = lake.list_files("wh/t").into_iter().find(|file| file.ends_with("-m0.avro")).unwrap();
    std::fs::remove_file(lake.root.join("wh/t").join(&manifest)).unwrap();
    assert_fails(lake.admin.create_plan(build_orphans_request(TABLE)).await, Refused, &manifest);
}

#[tokio::test]
async fn orphans_are_deleted_immediately_without_a_bin() {
    let lake = TestLake::new().await;
    lake.apply_and_wait(Disable { catalog: "prod".into() }).await.unwrap();
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let files = lake.list_files("wh");
    lake.write_file("wh/t/data/stray.parquet");
    lake.advance_clock("3d");
    assert!(lake.admin.create_plan(build_orphans_request(TABLE)).await.unwrap().permanent);
    lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap();
    assert_eq!((lake.list_files("wh"), lake.list_entry_names().await.len()), (files, 0));
}

#[tokio::test]
async fn recovering_an_expiry_restores_snapshots_files_and_log() {
    for settings in ["", "trash = 'move'"] {
        let lake = TestLake::with_settings(settings).await;
        let table = lake.create_table(TABLE, "wh/t", &[1]).await;
        let second = table.overwrite(&[2]).await;
        table.overwrite(&[3]).await;
        let before = table.read_metadata_json().await;
        lake.advance_clock("5d");
        let plan = lake.admin.create_plan(build_expiry_request(TABLE, "")).await.unwrap();
        assert_eq!((plan.items.len(), plan.size.files), (2, 6));

        let entry = lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap();
        assert_eq!(list_snapshot_ids(&lake).await.len(), 1);
        lake.recover_entry(entry.as_str()).await.unwrap();
        let after = table.read_metadata_json().await;
        assert!(["snapshots", "snapshot-log", "refs"].iter().all(|key| after[key] == before[key]));
        assert_eq!(lake.read_row_ids(TABLE).await, [3]);

        lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
            .await;
        assert!(
            !second.path().exists()
                && lake.list_files("wh/.Trash").is_empty()
                && lake.list_files("wh/t/data").len() == 1
        );
        assert_eq!(lake.read_row_ids(TABLE).await, [3]);
    }
}

#[tokio::test]
async fn expiry_honors_properties_refs_and_flink_checkpoints() {
    let lake = TestLake::new().await;
    let properties =
        json!({"history.expire.max-snapshot-age-ms": "3600000", "history.expire.min-snapshots-to-keep": "2"});
    let table = lake.create_table_with(TABLE, "wh/t", json!({"properties": properties})).await;
    for id in 0..7 {
        table.append(&[id]).await;
    }
    let snapshot_ids = list_snapshot_ids(&lake).await;
    let build_set_ref = |name: &str, kind: &str, index: usize, key: &str, value: i64| json!({"action": "set-snapshot-ref", "ref-name": name, "type": kind, "snapshot-id": snapshot_ids[index], key: value});
    let refs = [
        build_set_ref("short", "tag", 0, "max-ref-age-ms", 60_000),
        build_set_ref("long", "tag", 1, "max-ref-age-ms", i64::MAX),
        build_set_ref("audit", "branch", 3, "min-snapshots-to-keep", 1),
    ];
    table.commit_updates(json!(refs)).await;
    let list_expired_indexes = async |request: CleanSnapshots| -> Vec<usize> {
        let items = lake.admin.create_plan(request).await.unwrap().items;
        items.iter().rev().map(|item| snapshot_ids.iter().position(|id| id.to_string() == item.id).unwrap()).collect()
    };
    assert!(list_expired_indexes(build_expiry_request(TABLE, "")).await.is_empty());
    lake.advance_clock("1h");
    assert_eq!(list_expired_indexes(build_expiry_request(TABLE, "")).await, [0, 2, 4]);
    assert_eq!(
        list_expired_indexes(CleanSnapshots { retain_last: Some(1), ..build_expiry_request(TABLE, "") }).await,
        [0, 2, 4, 5]
    );
    assert_eq!(
        list_expired_indexes(CleanSnapshots { retain_last: Some(5), ..build_expiry_request(TABLE, "") }).await,
        [0]
    );

    table.edit_metadata(|json| json["snapshots"][4]["summary"]["flink.max-committed-checkpoint-id"] = "7".into()).await;
    assert!(
        lake.admin
            .create_plan(build_expiry_request(TABLE, ""))
            .await
            .unwrap()
            .notes
            .iter()
            .any(|note| matches!(note, Note::FlinkCheckpointStays { .. }))
    );
    lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
        .await;
    assert_eq!(list_snapshot_ids(&lake).await, [1, 3, 4, 5, 6].map(|index| snapshot_ids[index]));
    assert_eq!(
        table.read_metadata_json().await["refs"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["audit", "long", "main"]
    );
}

#[tokio::test]
async fn later_expiry_retains_files_referenced_by_an_earlier_entry() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1, 2]).await;
    lake.advance_clock("1s");
    let first = lake.apply_and_wait(build_expiry_request(TABLE, "0s")).await.unwrap().entry.unwrap();
    table.overwrite(&[3]).await;
    lake.advance_clock("1s");
    lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "0s")).await.unwrap().entry.unwrap().as_str())
        .await;
    lake.recover_entry(first.as_str()).await.unwrap();
    assert_eq!((list_snapshot_ids(&lake).await.len(), lake.read_row_ids(TABLE).await), (2, vec![3]));
}

#[tokio::test]
async fn cleanup_entry_follows_its_table_through_drop_hold_and_unregister() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    table.overwrite(&[2]).await;
    lake.advance_clock("1s");
    let files = lake.apply_and_wait(build_expiry_request(TABLE, "0s")).await.unwrap().entry.unwrap();
    lake.admin.run_change(Hold { entry: files.to_string(), on: true }).await.unwrap();
    let dropped = lake.drop_table(TABLE).await;
    assert_reason!(lake.recover_entry(files.as_str()).await, Refused, Reason::ParentTableInBin { .. });
    let blocked = lake.try_delete_entry(&dropped).await;
    assert!(blocked.status == OperationStatus::Refused && blocked.message.contains("on hold"), "{blocked:?}");

    lake.admin.run_change(Hold { entry: files.to_string(), on: false }).await.unwrap();
    lake.apply_and_wait(build_delete_request(&dropped)).await.unwrap();
    assert!(lake.list_files("wh").is_empty() && lake.list_entry_names().await.is_empty());

    lake.create_table(TABLE, "wh/t", &[1]).await;
    let orphan_file = lake.write_file("wh/t/data/stray.parquet");
    lake.advance_clock("3d");
    lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap();
    lake.apply_and_wait(build_drop_request(TABLE, DropMode::KeepFiles)).await.unwrap();
    assert!(lake.list_entry_names().await.is_empty() && orphan_file.exists());
}

#[tokio::test]
async fn usage_accounts_for_every_byte() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/sales/t", &[]).await;
    let old = table.append(&[1]).await;
    table.overwrite(&[2]).await;
    let get_file_size = |path: &std::path::Path| path.metadata().unwrap().len();
    let [orphan, unowned] =
        ["wh/sales/t/data/stray", "wh/sales/forgotten/a/b"].map(|file| get_file_size(&lake.write_file(file)));
    let usage = lake.admin.run_query(ShowUsage { catalog: "prod".into() }).await.unwrap();
    assert_eq!(
        usage.total.bytes(),
        lake.list_files("wh").iter().map(|file| get_file_size(&lake.root.join("wh").join(file))).sum::<u64>()
    );
    assert!(usage.total.history > get_file_size(old.path()) && usage.rows[1].name.ends_with("/forgotten"));
    assert_eq!((usage.total.orphaned, usage.total.unowned), (orphan, unowned));
    lake.advance_clock("3d");
    lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap();
    let total = lake.admin.run_query(ShowUsage { catalog: "prod".into() }).await.unwrap().total;
    assert_eq!((total.orphaned, total.bin), (0, orphan));
}
