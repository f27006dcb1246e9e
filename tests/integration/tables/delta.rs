//! Delta tables with logs that the tests write. `tests/interop` covers logs that engines wrote.

use lakebin::client::Client;
use lakebin::domain::ErrorKind::*;
use lakebin::domain::{Confirmation, ExternalReason, Hint, Reason};
use lakebin::service::maintenance::{CleanOrphans, DropPartition};
use lakebin::service::recycle_bin::{DropMode, Recover, Rename};
use lakebin::service::tables::{AddTable, SetProperties, Source};
use lakebin::service::undo::{Restore, ShowHistory};
use serde_json::{Value, json};

use crate::support::delta::*;
use crate::support::*;

#[tokio::test]
async fn drop_moves_directory_and_recovery_preserves_modification_times() {
    let lake = create_delta_lake("").await;
    lake.write_file("delta/db/t/untracked.txt");
    let get_modified_time = || get_commit_path(&lake, TABLE_DIRECTORY, 1).metadata().unwrap().modified().unwrap();
    let files = lake.list_files("delta");
    let time = get_modified_time();
    let entry = lake.drop_table(TABLE).await;
    assert!(!lake.root.join(TABLE_DIRECTORY).exists());
    assert_eq!(lake.read_row_ids(&entry).await, [1, 2, 3]);
    lake.recover_entry(TABLE).await.unwrap();
    assert_eq!((lake.list_files("delta"), get_modified_time()), (files, time));

    assert_reason!(
        lake.apply_and_wait(build_drop_request(TABLE, DropMode::KeepFiles)).await,
        Refused,
        Reason::DirectoryMustStay { .. }
    );
    lake.admin.run_change(Rename { name: parse_name(TABLE), new_name: parse_name("u"), kind: None }).await.unwrap();
    assert_eq!(lake.read_row_ids("lake.db.u").await, [1, 2, 3]);
    lake.delete_entry(&lake.drop_table("lake.db.u").await).await;
    assert_eq!(lake.list_files("delta"), ["db/_lakebin_database.json".to_owned()].into());
}

#[tokio::test]
async fn new_table_at_same_location_is_distinct_from_the_entry() {
    let lake = create_delta_lake("").await;
    let first = lake.drop_table(TABLE).await;
    lake.append_delta_rows(TABLE_DIRECTORY, 1, &[7]).await;
    let second = lake.drop_table(TABLE).await;
    for id in [8, 9, 10] {
        lake.append_delta_rows(TABLE_DIRECTORY, 1, &[id]).await;
    }
    lake.delete_entry(&second).await;
    assert_any!(
        expect_error(lake.recover_entry(&first).await, NameTaken).hints,
        Hint::RestoreAsOrFreeName | Hint::ResolveNameConflict
    );
    lake.admin
        .run_change(Recover { rename_existing: Some(parse_name("newer")), ..build_recover_request(&first) })
        .await
        .unwrap();
    assert_eq!(
        (lake.read_row_ids(TABLE).await, lake.read_row_ids("lake.db.newer").await),
        (vec![1, 2, 3], vec![8, 9, 10])
    );
}

#[tokio::test]
async fn crash_at_any_request_leaves_table_live_or_soft_deleted() {
    let mut lake = create_delta_lake("").await;
    let files = lake.list_files("delta");
    for index in 0.. {
        lake.faults.crash_at(index);
        let client = Client::Local(lake.admin.clone());
        if client.apply_plan(build_drop_request(TABLE, DropMode::Normal), Confirmation::Force).await.is_ok() {
            lake.admin.service.wait_for_tasks().await;
            let _ = client.run_change(build_recover_request(TABLE)).await;
        }
        let has_crashed = lake.faults.has_crashed();
        lake.restart().await;
        if !lake.list_entry_names().await.is_empty() {
            assert!(lake.open_writer(TABLE).load_pointer().await.is_none(), "at request {index}");
            lake.recover_entry(TABLE).await.unwrap();
        }
        assert_eq!(lake.list_files("delta"), files, "at request {index}");
        if !has_crashed {
            break;
        }
    }
}

#[tokio::test]
async fn vacuum_keeps_recent_hidden_and_uniform_files() {
    let lake = create_delta_lake("").await;
    for retained_file in ["metadata/00001-a.metadata.json", "metadata/snap.avro", "_checkpoints/offsets"] {
        lake.write_file(&format!("{TABLE_DIRECTORY}/{retained_file}"));
    }
    lake.write_file("delta/db/t/untracked.parquet");
    lake.advance_clock("5d");
    let removed = remove_first_file(&lake, 2);
    lake.advance_clock("2d");
    assert_eq!(lake.list_planned_files(build_orphans_request(TABLE)).await, ["delta/db/t/untracked.parquet"]);
    let short_retention_request = CleanOrphans { older_than: "1h".parse().ok(), ..build_orphans_request(TABLE) };
    assert_reason!(
        lake.admin.create_plan(short_retention_request.clone()).await,
        RetentionTooShort,
        Reason::BelowFileRetention { .. }
    );
    let forced_request = CleanOrphans { force: Some(parse_name(TABLE)), ..short_retention_request };
    assert_eq!(lake.list_planned_files(forced_request.clone()).await, [&removed, "delta/db/t/untracked.parquet"]);

    lake.delete_entry(lake.apply_and_wait(forced_request).await.unwrap().entry.unwrap().as_str()).await;
    let history =
        lake.admin.run_query(ShowHistory { source: Source::Table(parse_name(TABLE)) }).await.unwrap().versions;
    assert_eq!(
        history.iter().map(|version| (version.rows.unwrap(), version.readable)).collect::<Vec<_>>(),
        [(1, true), (3, false), (2, false)]
    );
    assert_fails(lake.apply_and_wait(build_restore_request(TABLE, 1)).await, Refused, &removed);
    assert_eq!((lake.read_row_ids(TABLE).await, lake.list_files("delta/db/t/metadata").len()), (vec![3], 2));
}

#[tokio::test]
async fn superseded_deletion_vector_is_orphaned_and_current_one_is_retained() {
    let lake = create_delta_lake("").await;
    let build_add_with_vector = |id: u8| {
        let mut add = read_action(&lake, 0, "add");
        add["deletionVector"] = json!({"storageType": "u", "pathOrInlineDv": format!("ab{}", z85::encode([id; 16])), "offset": 1, "sizeInBytes": 1, "cardinality": 1});
        let file = format!("{TABLE_DIRECTORY}/ab/deletion_vector_{}.bin", uuid::Uuid::from_bytes([id; 16]));
        lake.write_file(&file);
        (add, file)
    };
    let (old, superseded) = build_add_with_vector(1);
    let (new, _) = build_add_with_vector(2);
    write_commit(&lake, TABLE_DIRECTORY, 2, &[json!({"remove": read_action(&lake, 0, "add")}), json!({"add": old})]);
    write_commit(&lake, TABLE_DIRECTORY, 3, &[json!({"add": new}), json!({"remove": old})]);
    lake.advance_clock("7d");
    assert_eq!(lake.list_planned_files(build_orphans_request(TABLE)).await, [superseded]);
    lake.apply_and_wait(build_restore_request(TABLE, 1)).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn shallow_clone_survives_rename_vacuum_and_deletion_of_its_source() {
    let lake = create_delta_lake("").await;
    create_shallow_clone(&lake);
    lake.admin.run_change(Rename { name: parse_name(TABLE), new_name: parse_name("moved"), kind: None }).await.unwrap();
    assert_eq!(
        (lake.read_row_ids("lake.db.clone").await, lake.read_row_ids("lake.db.moved").await),
        (vec![1, 2], vec![1, 2, 3])
    );

    let lake = create_delta_lake("").await;
    create_shallow_clone(&lake);
    remove_first_file(&lake, 2);
    lake.advance_clock("7d");
    assert!(lake.list_planned_files(build_orphans_request(TABLE)).await.is_empty());
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!(lake.read_row_ids("lake.db.clone").await, [1, 2]);
}

#[tokio::test]
async fn restore_recovers_vacuumed_files_from_the_bin() {
    for settings in ["", "trash = 'move'"] {
        let lake = create_delta_lake(settings).await;
        remove_first_file(&lake, 2);
        lake.advance_clock("7d");
        let entry = lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap().entry.unwrap();
        if !settings.is_empty() {
            assert_fails(lake.apply_and_wait(build_restore_request(TABLE, 1)).await, FilesMissing, entry.as_str());
        }
        lake.apply_and_wait(Restore { recover_files: true, ..build_restore_request(TABLE, 1) }).await.unwrap();
        lake.advance_clock("7d");
        lake.run_scheduler_cycle().await;
        assert_eq!((lake.read_row_ids(TABLE).await, lake.list_entry_names().await.len()), (vec![1, 2, 3], 0));
    }
}

#[tokio::test]
async fn restore_keeps_protocol_commit_timestamps_and_high_water_marks() {
    let lake = create_delta_lake("").await;
    let build_metadata = |high_water_mark: i64, settings: Value| {
        let mut metadata = read_action(&lake, 0, "metaData");
        let identity = json!({"delta.identity.start": 1, "delta.identity.highWaterMark": high_water_mark}).to_string();
        metadata["schemaString"] = metadata["schemaString"]
            .as_str()
            .unwrap()
            .replacen("\"metadata\":{}", &format!("\"metadata\":{identity}"), 1)
            .into();
        metadata["configuration"] = settings;
        json!({"metaData": metadata})
    };
    write_commit(&lake, TABLE_DIRECTORY, 2, &[build_metadata(3, json!({"owner": "ana"}))]);
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["identityColumns", "inCommitTimestamp", "rowTracking", "domainMetadata"]});
    let row_ids =
        json!({"domain": "delta.rowTracking", "configuration": "{\"rowIdHighWaterMark\":9}", "removed": false});
    write_commit(
        &lake,
        TABLE_DIRECTORY,
        3,
        &[
            json!({"protocol": protocol}),
            json!({"domainMetadata": row_ids}),
            build_metadata(44, json!({"delta.enableInCommitTimestamps": "true"})),
        ],
    );
    remove_first_file(&lake, 4);

    lake.apply_and_wait(build_restore_request(TABLE, 2)).await.unwrap();
    let restored = read_action(&lake, 5, "metaData");
    assert_eq!(restored["configuration"], json!({"owner": "ana", "delta.enableInCommitTimestamps": "true"}));
    assert!(
        restored["schemaString"].as_str().unwrap().contains("\"delta.identity.highWaterMark\":44")
            && read_action(&lake, 5, "protocol").is_null()
    );
    assert!(
        read_action(&lake, 5, "commitInfo")["inCommitTimestamp"].as_i64()
            > read_action(&lake, 4, "commitInfo")["timestamp"].as_i64()
    );
    assert_eq!(
        (&read_action(&lake, 5, "add")["baseRowId"], &read_action(&lake, 5, "domainMetadata")["configuration"]),
        (&json!(10), &json!("{\"rowIdHighWaterMark\":11}"))
    );
}

#[tokio::test]
async fn dropped_partition_survives_an_external_vacuum() {
    let lake = create_delta_lake("").await;
    let entry = lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();
    std::fs::remove_dir_all(lake.root.join("delta/db/t/day=2026-03-01")).unwrap();
    assert_eq!((lake.read_row_ids(TABLE).await, lake.read_row_ids(entry.as_str()).await), (vec![3], vec![1, 2]));
    lake.append_delta_rows(TABLE_DIRECTORY, 1, &[9]).await;
    assert_reason!(lake.recover_entry(entry.as_str()).await, Refused, Reason::PartitionHasRows { .. });

    lake.apply_and_wait(DropPartition { purge: true, ..build_partition_request(TABLE, "day=2026-03-01") })
        .await
        .unwrap();
    assert!(lake.list_files("delta/db/t/day=2026-03-01").is_empty());
    lake.recover_entry(entry.as_str()).await.unwrap();
    assert_eq!((lake.read_row_ids(TABLE).await, lake.list_files("delta/.Trash").len()), (vec![1, 2, 3], 0));
}

#[tokio::test]
async fn log_cleanup_stops_at_checkpoint_and_honors_retention() {
    let lake = create_delta_lake("").await;
    let build_set_request = |key: &str, value: &str| SetProperties {
        name: parse_name(TABLE),
        set: [(key.into(), value.into())].into(),
        remove: Vec::new(),
    };
    assert_fails(
        lake.admin.run_change(build_set_request("delta.enableDeletionVectors", "true")).await,
        Refused,
        "with an engine",
    );
    assert_fails(
        lake.admin.run_change(build_set_request("delta.logRetentionDuration", "soon")).await,
        Invalid,
        "interval",
    );
    lake.admin.run_change(build_set_request("delta.logRetentionDuration", "10d")).await.unwrap();
    assert_eq!(read_action(&lake, 2, "metaData")["configuration"]["delta.logRetentionDuration"], "interval 10 days");
    lake.advance_clock("9d");
    assert!(lake.list_planned_files(build_expiry_request(TABLE, "0s")).await.is_empty());

    write_checkpoint(&lake);
    assert!(lake.list_planned_files(build_expiry_request(TABLE, "")).await.is_empty());
    lake.advance_clock("1d");
    assert_eq!(
        lake.list_planned_files(build_expiry_request(TABLE, "")).await,
        [format!("{TABLE_DIRECTORY}/_delta_log/{:020}.json", 0)]
    );
    lake.delete_entry(lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap().as_str())
        .await;
    assert!(!get_commit_path(&lake, TABLE_DIRECTORY, 0).exists());
    assert_eq!(
        lake.admin.run_query(ShowHistory { source: Source::Table(parse_name(TABLE)) }).await.unwrap().versions.len(),
        2
    );
}

#[tokio::test]
async fn table_added_by_its_path_is_external() {
    let lake = create_delta_lake("").await;
    lake.append_delta_rows("delta/db/deep/down", 1, &[5]).await;
    let files = lake.list_files("delta/db/deep");
    lake.admin
        .run_change(AddTable { name: parse_name("lake.db.linked"), location: lake.get_location("delta/db/deep/down") })
        .await
        .unwrap();
    lake.recover_entry(&lake.drop_table("lake.db.linked").await).await.unwrap();
    assert_eq!(lake.read_row_ids("lake.db.linked").await, [5]);
    assert_reason!(
        lake.admin.create_plan(build_orphans_request("lake.db.linked")).await,
        Refused,
        Reason::ExternalTable { reason: ExternalReason::AddedByPath, .. }
    );
    lake.delete_entry(&lake.drop_table("lake.db.linked").await).await;
    assert_eq!(lake.list_files("delta/db/deep"), files);
}

#[tokio::test]
async fn unsupported_table_feature_is_named_in_the_error() {
    let lake = create_delta_lake("").await;
    let features = json!(["catalogManaged"]);
    write_commit(
        &lake,
        TABLE_DIRECTORY,
        2,
        &[
            json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}}),
        ],
    );
    let files = lake.list_files("delta");
    assert_fails(lake.apply_and_wait(build_drop_request(TABLE, DropMode::Normal)).await, Refused, "catalogManaged");
    assert_fails(lake.apply_and_wait(build_orphans_request(TABLE)).await, Refused, "catalogManaged");
    assert_fails(lake.apply_and_wait(build_restore_request(TABLE, 0)).await, Refused, "catalogManaged");
    assert_eq!(lake.list_files("delta"), files);
}

#[tokio::test]
async fn cleanup_entry_follows_rename_and_ignores_new_table_at_old_location() {
    for settings in ["", "trash = 'move'"] {
        let lake = create_delta_lake(settings).await;
        write_checkpoint(&lake);
        lake.write_file("delta/db/t/untracked.parquet");
        lake.append_delta_rows("delta/db/green", 1, &[7]).await;
        lake.advance_clock("30d");
        let log_cleanup_entry = lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap();
        let vacuum_entry = lake.apply_and_wait(build_orphans_request(TABLE)).await.unwrap().entry.unwrap();
        for (from, to) in [(TABLE, "blue"), ("lake.db.green", "t")] {
            lake.admin
                .run_change(Rename { name: parse_name(from), new_name: parse_name(to), kind: None })
                .await
                .unwrap();
        }
        assert!(
            lake.list_planned_files(build_orphans_request("lake.db.blue")).await.is_empty(),
            "the first entry still has its file"
        );
        assert_eq!(lake.delete_entry(log_cleanup_entry.as_str()).await.size.files, 1);
        lake.recover_entry(vacuum_entry.as_str()).await.unwrap();
        assert!(
            !get_commit_path(&lake, "delta/db/blue", 0).exists()
                && lake.root.join("delta/db/blue/untracked.parquet").exists()
        );
        assert_eq!(lake.read_row_ids(TABLE).await, [7]);
    }
}

#[tokio::test]
async fn copy_with_same_table_id_is_a_distinct_table() {
    let lake = create_delta_lake("").await;
    for file in lake.list_files(TABLE_DIRECTORY) {
        std::fs::copy(lake.root.join(TABLE_DIRECTORY).join(&file), lake.write_file(&format!("delta/db/copy/{file}")))
            .unwrap();
    }
    let entry = lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();
    lake.delete_entry(&lake.drop_table("lake.db.copy").await).await;
    lake.recover_entry(entry.as_str()).await.unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn old_files_require_compatible_partitioning_and_table_features() {
    let lake = create_delta_lake("").await;
    let entry = lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();
    let mut metadata = read_action(&lake, 0, "metaData");
    metadata["partitionColumns"] = json!(["item"]);
    let features = json!(["deletionVectors"]);
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    write_commit(&lake, TABLE_DIRECTORY, 3, &[json!({"metaData": metadata}), json!({"protocol": protocol})]);
    assert_reason!(lake.recover_entry(entry.as_str()).await, Refused, Reason::DefinitionChanged);
    write_commit(&lake, TABLE_DIRECTORY, 4, &[json!({"protocol": read_action(&lake, 0, "protocol")})]);
    lake.apply_and_wait(build_restore_request(TABLE, 3)).await.unwrap();
    assert_eq!(read_action(&lake, 5, "protocol")["readerFeatures"], features);
}

#[tokio::test]
async fn partition_recovery_is_refused_after_adding_a_required_column() {
    let lake = create_delta_lake("").await;
    let entry = lake.apply_and_wait(build_partition_request(TABLE, "day=2026-03-01")).await.unwrap().entry.unwrap();
    let mut metadata = read_action(&lake, 0, "metaData");
    let mut schema: Value = serde_json::from_str(metadata["schemaString"].as_str().unwrap()).unwrap();
    schema["fields"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "k", "type": "long", "nullable": false, "metadata": {}}));
    metadata["schemaString"] = schema.to_string().into();
    write_commit(&lake, TABLE_DIRECTORY, 3, &[json!({"metaData": metadata})]);
    assert_reason!(lake.recover_entry(entry.as_str()).await, Refused, Reason::DefinitionChanged);
}
