//! Backups of both formats, and recovery of a table whose location is in use.

use lakebin::client::Client;
use lakebin::domain::{
    ErrorKind, FailureDomain, Hint, Label, Note, OperationStatus, OptimizerKind, OptimizerSettings, ProtectionDetail,
    Reason,
};
use lakebin::service::backup::{CreateBackup, ListBackups, PruneBackup};
use lakebin::service::files::Point;
use lakebin::service::optimizers::{EnableOptimizer, ListOptimizers, ListRuns};
use lakebin::service::recycle_bin::{Configure, DropMode, Rebuild};
use lakebin::service::repair::{ShowProtection, Verify};
use lakebin::service::tables::{ShowTable, Source};
use lakebin::service::undo::ShowHistory;
use lakebin::storage::RequestKind;
use serde_json::json;

use crate::support::backup::{DELTA, ICEBERG, run_job, try_run_job};
use crate::support::*;

#[tokio::test]
async fn backup_survives_source_deletion_and_keeps_earlier_runs() {
    for fixture in [ICEBERG, DELTA] {
        let lake = fixture.create_lake().await;
        run_job(&lake, fixture.build_backup_request()).await;
        let first_run_time = lake.admin.service.clock().now();
        fixture.restore_first_version(&lake).await;
        fixture.append(&lake, 3).await;
        lake.faults.clear();
        run_job(&lake, fixture.build_backup_request()).await;
        let is_copy = |(request, file): &&(RequestKind, lakebin::domain::Location)| {
            *request == RequestKind::Write && file.as_str().ends_with(".parquet")
        };
        assert_eq!(lake.faults.requests.lock().iter().filter(is_copy).count(), 1);

        std::fs::remove_dir_all(lake.root.join(fixture.source_warehouse)).unwrap();
        assert_eq!(lake.read_row_ids(fixture.backup).await, [1, 3]);
        let report = fixture.verify_backup(&lake, true).await;
        assert_eq!((report.runs, report.fault_count, report.decoded), (2, 0, 3), "{report:?}");
        let restored = format!("{}2", fixture.backup);
        run_job(&lake, fixture.build_restore_backup_request(&restored, Some(Point::Time(first_run_time)))).await;
        assert_eq!(lake.read_row_ids(&restored).await, [1, 2]);
        let properties =
            lake.admin.run_query(ShowTable { name: parse_name(&restored) }).await.unwrap().summary.properties;
        assert!(properties.keys().all(|key| !key.contains("backup") && !key.contains("Retention")), "{properties:?}");
        assert_any!(
            expect_error(
                try_run_job(&lake, fixture.build_restore_backup_request(&restored, None)).await,
                ErrorKind::NameTaken
            )
            .hints,
            Hint::RestoreAsOrFreeName | Hint::ResolveNameConflict
        );
    }
}

#[tokio::test]
async fn backup_includes_history_on_request() {
    for (fixture, history) in [(ICEBERG, false), (ICEBERG, true), (DELTA, false), (DELTA, true)] {
        let lake = fixture.create_lake().await;
        run_job(&lake, CreateBackup { history, ..fixture.build_backup_request() }).await;
        for id in [3, 4] {
            fixture.append(&lake, id).await;
        }
        run_job(&lake, CreateBackup { history, ..fixture.build_backup_request() }).await;
        let versions = lake
            .admin
            .run_query(ShowHistory { source: Source::Table(parse_name(fixture.backup)) })
            .await
            .unwrap()
            .versions;
        let row_counts: Vec<u64> =
            versions.iter().filter(|version| version.readable).filter_map(|version| version.rows).collect();
        assert_eq!(row_counts, if history { vec![4, 3, 2, 1] } else { vec![4, 2] });
    }
}

#[tokio::test]
async fn interrupted_run_keeps_previous_run_readable_and_resumes() {
    for fixture in [ICEBERG, DELTA] {
        for is_first in [true, false] {
            for index in 0.. {
                let mut lake = fixture.create_lake().await;
                if !is_first {
                    run_job(&lake, fixture.build_backup_request()).await;
                    fixture.append(&lake, 3).await;
                }
                lake.faults.crash_at(index);
                let _ = Client::Local(lake.admin.clone()).run_change(fixture.build_backup_request()).await;
                lake.admin.service.wait_for_tasks().await;
                let has_crashed = lake.faults.has_crashed();
                lake.restart().await;
                if !is_first {
                    assert!(lake.read_row_ids(fixture.backup).await.starts_with(&[1, 2]));
                }
                run_job(&lake, fixture.build_backup_request()).await;
                assert_eq!(lake.read_row_ids(fixture.backup).await, lake.read_row_ids(fixture.table).await);
                assert_eq!(fixture.list_data_files(&lake).len(), 3 - usize::from(is_first), "at request {index}");
                if !has_crashed {
                    assert!(index > 8);
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn backup_rejects_targets_other_than_its_own_unmodified_backup() {
    let lake = ICEBERG.create_lake().await;
    lake.create_table("other.db.own", "other/own", &[7]).await;
    let shallow = lake.create_table("other.db.shallow", "other/shallow", &[]).await;
    shallow.append_at(&lake.get_location("wh/t/data/borrowed.parquet"), &[8]).await;
    lake.create_table("prod.sales.u", "wh/u", &[9]).await;
    run_job(&lake, ICEBERG.build_backup_request()).await;
    let back_up_to = async |table, target| {
        try_run_job(
            &lake,
            CreateBackup { name: parse_name(table), target: parse_name(target), ..ICEBERG.build_backup_request() },
        )
        .await
    };
    assert_reason!(back_up_to(ICEBERG.table, "other.db.own").await, ErrorKind::Refused, Reason::NotABackup { .. });
    assert_reason!(
        back_up_to(ICEBERG.table, "other.db.shallow").await,
        ErrorKind::Refused,
        Reason::ShallowClone { .. }
    );
    assert_reason!(
        back_up_to("prod.sales.u", ICEBERG.backup).await,
        ErrorKind::Refused,
        Reason::BackupOfOtherTable { .. }
    );
    assert_reason!(back_up_to(ICEBERG.table, "prod.sales.copy").await, ErrorKind::Refused, Reason::BackupInSameCatalog);
    assert_reason!(
        back_up_to(ICEBERG.table, "vault.db.t").await,
        ErrorKind::Invalid,
        Reason::UnsupportedFormat { format: "Iceberg", .. }
    );

    // A shallow clone of a backup has its properties.
    let backup_properties = lake.open_writer(ICEBERG.backup).read_metadata_json().await["properties"].clone();
    shallow.commit_updates(json!([{"action": "set-properties", "updates": backup_properties}])).await;
    let backups = lake.admin.run_query(ListBackups { within: Some(parse_name("other")) }).await.unwrap();
    assert_eq!(backups.iter().map(|row| row.name.to_string()).collect::<Vec<_>>(), [ICEBERG.backup]);

    lake.open_writer(ICEBERG.backup).append(&[5]).await;
    assert_reason!(back_up_to(ICEBERG.table, ICEBERG.backup).await, ErrorKind::Refused, Reason::BackupModified { .. });
    assert_eq!(lake.read_row_ids("other.db.own").await, [7]);

    lake.append_delta_rows("delta/db/t", 1, &[1]).await;
    lake.write_file("vault/copies/t/precious.csv");
    assert!(try_run_job(&lake, DELTA.build_backup_request()).await.unwrap().message.contains("holds other files"));
}

#[tokio::test]
async fn prune_deletes_only_files_unreferenced_by_retained_runs() {
    for fixture in [ICEBERG, DELTA] {
        let lake = fixture.create_lake().await;
        run_job(&lake, fixture.build_backup_request()).await;
        fixture.restore_first_version(&lake).await;
        for id in [3, 4] {
            fixture.append(&lake, id).await;
            run_job(&lake, fixture.build_backup_request()).await;
        }
        // Snapshot expiry and orphan file removal must not delete a run.
        lake.advance_clock("400d");
        lake.apply_and_wait(build_expiry_request(fixture.backup, "1s")).await.unwrap();
        lake.apply_and_wait(build_orphans_request(fixture.backup)).await.unwrap();
        assert_eq!(
            (fixture.list_data_files(&lake).len(), fixture.verify_backup(&lake, false).await.fault_count),
            (4, 0)
        );
        lake.apply_and_wait(PruneBackup { name: parse_name(fixture.backup), keep: 2 }).await.unwrap();
        let report = fixture.verify_backup(&lake, false).await;
        assert_eq!((fixture.list_data_files(&lake).len(), report.runs, report.fault_count), (3, 2, 0));
        run_job(&lake, fixture.build_backup_request()).await;
        assert_eq!(lake.read_row_ids(fixture.backup).await, [1, 3, 4]);
    }
}

#[tokio::test]
async fn verify_detects_corrupt_files_and_repair_replaces_them() {
    for fixture in [ICEBERG, DELTA] {
        let lake = fixture.create_lake().await;
        fixture.append(&lake, 3).await;
        run_job(&lake, fixture.build_backup_request()).await;
        let files: Vec<_> = fixture
            .list_data_files(&lake)
            .iter()
            .map(|file| lake.root.join(fixture.target_warehouse).join(file))
            .collect();
        std::fs::remove_file(&files[0]).unwrap();
        std::fs::write(&files[1], "short").unwrap();
        std::fs::write(&files[2], vec![0; std::fs::read(&files[2]).unwrap().len()]).unwrap();
        assert_eq!(fixture.verify_backup(&lake, false).await.fault_count, 2);
        assert_eq!(fixture.verify_backup(&lake, true).await.fault_count, 3);
        // A hard link would have damaged the source too.
        assert_eq!(lake.read_row_ids(fixture.table).await, [1, 2, 3]);
        run_job(&lake, CreateBackup { repair: true, ..fixture.build_backup_request() }).await;
        let report = fixture.verify_backup(&lake, true).await;
        assert_eq!((report.fault_count, report.compared), (0, 3));
    }
}

#[tokio::test]
async fn protection_status_and_verify_remedies_reflect_the_backup() {
    let lake = ICEBERG.create_lake().await;
    let get_protection_answers = async || {
        let table = lake.admin.run_query(ShowProtection { within: parse_name(ICEBERG.table) }).await.unwrap().remove(0);
        table.list_windows().map(lakebin::presentation::format_answer)
    };
    assert_eq!(get_protection_answers().await, ["yes", "yes", "no", "no"]);
    let missing_file = lake.open_writer(ICEBERG.table).append(&[3]).await;
    assert_any!(
        lake.admin.run_change(ICEBERG.build_backup_request()).await.unwrap().message.notes,
        Note::BackupRisk { risk: ProtectionDetail::SharesFailureDomain { domain: FailureDomain::Machine } }
    );
    lake.admin.service.wait_for_tasks().await;
    assert_eq!(get_protection_answers().await, ["yes", "yes", "yes", "no"]);
    std::fs::remove_file(lake.root.join(ICEBERG.target_warehouse).join(&ICEBERG.list_data_files(&lake)[0])).unwrap();
    assert_eq!(get_protection_answers().await, ["yes", "yes", "no", "no"]);
    assert!(run_job(&lake, ICEBERG.build_backup_request()).await.message.contains("It had lost 1 file"));
    assert_eq!(get_protection_answers().await, ["yes", "yes", "yes", "no"]);
    std::fs::remove_file(missing_file.path()).unwrap();
    let report = lake.admin.run_query(Verify { source: Source::Table(parse_name(ICEBERG.table)) }).await.unwrap();
    assert_any!(report.remedies, Note::BackupRemedy { backup, coverage: Some((1, 1)), .. } if *backup == parse_name("other.copies.t"));
}

#[tokio::test]
async fn restored_and_dropped_delta_tables_keep_identically_named_files_separate() {
    let lake = DELTA.create_lake().await;
    run_job(&lake, DELTA.build_backup_request()).await;
    lake.apply_and_wait(Configure { catalog: "lake".into(), enable: true, ..Configure::default() }).await.unwrap();
    let mut entries = Vec::new();
    for _ in 0..3 {
        entries.push(lake.drop_table(DELTA.table).await);
        assert_eq!(lake.list_files("delta/db/t").len(), 0);
        run_job(&lake, DELTA.build_restore_backup_request("t", None)).await;
    }
    lake.delete_entry(&entries[0]).await;
    assert_eq!(lake.read_row_ids(DELTA.table).await, [1, 2]);
    lake.wait_for_results(lake.apply_and_wait(build_drop_request(DELTA.table, DropMode::Purge)).await.unwrap()).await;
    lake.delete_entry(&entries[2]).await;
    assert_eq!(lake.list_files("delta/db/t").len(), 0);
    lake.recover_entry(&entries[1]).await.unwrap();
    assert_eq!((lake.read_row_ids(DELTA.table).await, lake.list_files("delta/.Trash").len()), (vec![1, 2], 0));
}

#[tokio::test]
async fn backups_are_rediscovered_after_state_database_loss() {
    let mut lake = ICEBERG.create_lake().await;
    run_job(&lake, ICEBERG.build_backup_request()).await;
    lake.config.state = lakebin::config::DatabaseUrl::Sqlite(lake.root.join("new-state.db"));
    lake.restart().await;
    assert_eq!(lake.admin.run_query(ListBackups { within: Some(parse_name(ICEBERG.table)) }).await.unwrap().len(), 1);
    lake.admin.run_change(Rebuild { catalog: "prod".into() }).await.unwrap();
    let protection = lake.admin.run_query(ShowProtection { within: parse_name(ICEBERG.table) }).await.unwrap();
    assert_eq!(protection[0].lost_files.can, Some(true));
}

#[tokio::test]
async fn database_schedule_covers_new_tables_and_continues_after_a_failed_table() {
    let lake = ICEBERG.create_lake().await;
    let settings =
        OptimizerSettings { target: Some(parse_name("other.copies")), retain_last: Some(2), ..Default::default() };
    lake.admin
        .run_change(EnableOptimizer { name: parse_name("prod.sales"), kind: OptimizerKind::Backup, settings })
        .await
        .unwrap();
    lake.run_scheduler_cycle().await;
    lake.create_table("prod.sales.new", "wh/new", &[5]).await;
    std::fs::remove_file(lake.create_table("prod.sales.broken", "wh/broken", &[]).await.append(&[6]).await.path())
        .unwrap();
    for _ in 0..5 {
        lake.advance_clock("1d");
        lake.run_scheduler_cycle().await;
    }
    assert_eq!(lake.read_row_ids("other.copies.new").await, [5]);
    assert_eq!(ICEBERG.verify_backup(&lake, false).await.runs, 2);
    assert!(!lake.admin.run_query(ListOptimizers::default()).await.unwrap()[0].suspended);
    let runs = lake.admin.run_query(ListRuns { within: Some(parse_name("prod.sales.broken")) }).await.unwrap();
    assert!(runs.len() == 5 && runs.iter().all(|run| run.status == OperationStatus::Failed));

    // A re-created table does not reuse the dropped table's backup.
    lake.drop_table("prod.sales.new").await;
    lake.create_table("prod.sales.new", "wh/newer", &[7]).await;
    lake.advance_clock("1d");
    lake.run_scheduler_cycle().await;
    let backups = lake.admin.run_query(ListBackups { within: Some(parse_name("prod.sales.new")) }).await.unwrap();
    assert_eq!(
        (lake.read_row_ids("other.copies.new").await, lake.read_row_ids(&backups[1].name.to_string()).await),
        (vec![5], vec![7])
    );
}

#[tokio::test]
async fn recovery_relocates_table_and_partial_entries_if_location_is_in_use() {
    let lake = TestLake::new().await;
    let partitioned_definition =
        json!({"partition-spec": {"fields": [{"source-id": 2, "name": "region", "transform": "identity"}]}});
    let old_table = lake.create_table_with(ICEBERG.table, "wh/t", partitioned_definition).await;
    for (id, region) in [("1", "north"), ("2", "south")] {
        old_table.append_to_partition(json!([region]), &[&[id, region]]).await;
    }
    let partition_entry =
        lake.apply_and_wait(build_partition_request(ICEBERG.table, "region=north")).await.unwrap().entry.unwrap();
    let before = old_table.read_metadata_json().await;
    let entry = lake.drop_table(ICEBERG.table).await;
    lake.create_table("prod.sales.new", "wh/t", &[9]).await;

    assert_any!(lake.recover_entry(&entry).await.unwrap().message.notes, Note::Relocated { other: Label::Text(other), .. } if other == "prod.sales.new");
    lake.admin.service.wait_for_tasks().await;
    let after = old_table.read_metadata_json().await;
    assert!(["table-uuid", "refs", "snapshot-log"].iter().all(|field| before[field] == after[field]));
    assert_eq!(lake.list_files("wh/t").iter().filter(|file| file.ends_with(".parquet")).count(), 1);
    assert_eq!(lake.read_row_ids("prod.sales.new").await, [9]);
    std::fs::remove_dir_all(lake.root.join("wh/t")).unwrap();
    assert_eq!(lake.read_row_ids(ICEBERG.table).await, [2]);
    lake.recover_entry(partition_entry.as_str()).await.unwrap();
    assert_eq!((lake.read_row_ids(ICEBERG.table).await, lake.list_entries().await.len()), (vec![1, 2], 0));
}
