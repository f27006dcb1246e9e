//! Each backup run preserves the state that its source had at the time of the run.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::Reason;
use lakebin::service::backup::{CreateBackup, PruneBackup};
use lakebin::service::files::Point;
use lakebin::service::recycle_bin::Configure;
use lakebin::service::tables::Source;
use lakebin::service::undo::ShowHistory;
use lakebin::storage::RequestKind;
use serde_json::json;

use crate::support::backup::{BackupFixture, DELTA, ICEBERG, run_job, try_run_job};
use crate::support::*;

fn build_prune_request(fixture: BackupFixture, keep: u32) -> PruneBackup {
    PruneBackup { name: parse_name(fixture.backup), keep }
}

async fn back_up_with_history(lake: &TestLake, fixture: BackupFixture) {
    run_job(lake, CreateBackup { history: true, ..fixture.build_backup_request() }).await;
}

#[tokio::test]
async fn prune_keeps_history_of_retained_runs() {
    for fixture in [ICEBERG, DELTA] {
        let lake = fixture.create_lake().await;
        back_up_with_history(&lake, fixture).await;
        fixture.append(&lake, 3).await;
        fixture.restore_first_version(&lake).await;
        fixture.append(&lake, 4).await;
        back_up_with_history(&lake, fixture).await;
        for (keep, row_count) in [(14, 2), (1, 3)] {
            lake.apply_and_wait(build_prune_request(fixture, keep)).await.unwrap();
            let history =
                lake.admin.run_query(ShowHistory { source: Source::Table(parse_name(fixture.backup)) }).await.unwrap();
            let readable = history.versions.iter().filter(|version| version.readable);
            assert!(readable.filter(|version| version.rows == Some(row_count)).count() > usize::from(keep > 1));
        }
    }
}

#[tokio::test]
async fn run_without_history_keeps_tags_of_earlier_run() {
    let lake = ICEBERG.create_lake().await;
    lake.open_writer(ICEBERG.table).create_tag("year-end").await;
    back_up_with_history(&lake, ICEBERG).await;
    ICEBERG.append(&lake, 3).await;
    run_job(&lake, ICEBERG.build_backup_request()).await;
    run_job(&lake, ICEBERG.build_restore_backup_request("old", Some(Point::Version("year-end".into())))).await;
    assert_eq!(lake.read_row_ids("prod.sales.old").await, [1, 2]);
}

#[tokio::test]
async fn recovering_a_prune_restores_its_runs() {
    for fixture in [ICEBERG, DELTA] {
        let lake = fixture.create_lake().await;
        let catalog = parse_name(fixture.backup).catalog().into();
        lake.apply_and_wait(Configure { catalog, enable: true, ..Configure::default() }).await.unwrap();
        run_job(&lake, fixture.build_backup_request()).await;
        let first = lake.admin.service.clock().now();
        for id in [3, 4] {
            fixture.restore_first_version(&lake).await;
            fixture.append(&lake, id).await;
            run_job(&lake, fixture.build_backup_request()).await;
        }
        let mut prune_entries = Vec::new();
        for keep in [2, 1] {
            lake.advance_clock("1s");
            prune_entries.push(lake.apply_and_wait(build_prune_request(fixture, keep)).await.unwrap().entry.unwrap());
        }
        assert_reason!(lake.recover_entry(prune_entries[0].as_str()).await, Refused, Reason::LaterPruneInBin { .. });
        for prune_entry in prune_entries.iter().rev() {
            lake.recover_entry(prune_entry.as_str()).await.unwrap();
        }
        assert_eq!(lake.apply_and_wait(build_prune_request(fixture, 14)).await.unwrap().entry, None);
        run_job(&lake, fixture.build_restore_backup_request("old", Some(Point::Time(first)))).await;
        assert_eq!(
            lake.read_row_ids(&parse_name(fixture.table).complete(&parse_name("old")).to_string()).await,
            [1, 2]
        );
    }
}

#[tokio::test]
async fn delta_backup_runs_survive_log_cleanup_and_restore() {
    let lake = DELTA.create_lake().await;
    run_job(&lake, DELTA.build_backup_request()).await;
    DELTA.append(&lake, 3).await;
    run_job(&lake, DELTA.build_backup_request()).await;
    let get_commit_path = |version: u64| lake.root.join(format!("vault/copies/t/_delta_log/{version:020}.json"));
    let text = [0, 1].map(|version| std::fs::read_to_string(get_commit_path(version)).unwrap());
    let first = text[0].lines().filter(|line| line.starts_with(r#"{"add"#) || line.starts_with(r#"{"protocol"#));
    let state: Vec<&str> = first.chain(text[1].lines().skip(1)).collect();
    std::fs::write(
        get_commit_path(1).with_extension(format!("checkpoint.{}.json", uuid::Uuid::nil())),
        state.join("\n"),
    )
    .unwrap();
    lake.advance_clock("1h");
    assert_eq!(lake.list_planned_files(build_expiry_request(DELTA.backup, "1s")).await, [""; 0]);

    lake.apply_and_wait(build_restore_request(DELTA.backup, 0)).await.unwrap();
    assert_eq!(DELTA.verify_backup(&lake, false).await.runs, 2);
    assert_reason!(try_run_job(&lake, DELTA.build_backup_request()).await, Refused, Reason::BackupModified { .. });
}

#[tokio::test]
async fn restore_skips_versions_of_interrupted_run() {
    let lake = DELTA.create_lake().await;
    run_job(&lake, DELTA.build_backup_request()).await;
    for id in [3, 4] {
        DELTA.append(&lake, id).await;
    }
    lake.faults.fail_when(|request, file| {
        request != RequestKind::Read && file.as_str().ends_with("02.json") && file.as_str().contains("vault")
    });
    try_run_job(&lake, CreateBackup { history: true, ..DELTA.build_backup_request() }).await.unwrap();
    lake.faults.clear();
    assert_eq!(lake.read_row_ids(DELTA.backup).await, [1, 2, 3]);
    run_job(&lake, DELTA.build_restore_backup_request("old", None)).await;
    assert_eq!(lake.read_row_ids("lake.db.old").await, [1, 2]);
}

#[tokio::test]
async fn restored_run_has_its_original_schema_and_partition_spec() {
    let lake = ICEBERG.create_lake().await;
    let table = lake.open_writer(ICEBERG.table);
    let first_snapshot_id = table.read_metadata_json().await["snapshots"][0]["snapshot-id"].to_string();
    let mut schema = build_schema();
    let build_schema_updates =
        |schema| json!([{"action": "add-schema", "schema": schema}, {"action": "set-current-schema", "schema-id": -1}]);
    schema["fields"][0]["name"] = "key".into();
    table.commit_updates(build_schema_updates(schema.clone())).await;
    back_up_with_history(&lake, ICEBERG).await;
    let first = lake.admin.service.clock().now();

    schema["fields"][1] = json!({"id": 3, "name": "shop", "type": "string", "required": false});
    table.commit_updates(build_schema_updates(schema)).await;
    let spec = json!({"fields": [{"source-id": 3, "field-id": 1000, "name": "shop", "transform": "identity"}]});
    table
        .commit_updates(json!([{"action": "add-spec", "spec": spec}, {"action": "set-default-spec", "spec-id": -1}]))
        .await;
    lake.advance_clock("1s");
    run_job(&lake, ICEBERG.build_backup_request()).await;

    for (at, new_name, schema_id) in
        [(Point::Time(first), "prod.sales.a", 1), (Point::Version(first_snapshot_id), "prod.sales.b", 0)]
    {
        run_job(&lake, ICEBERG.build_restore_backup_request(new_name, Some(at))).await;
        let restored = lake.open_writer(new_name).read_metadata_json().await;
        assert_eq!((&restored["current-schema-id"], &restored["default-spec-id"]), (&json!(schema_id), &json!(0)));
    }
}
