//! History, time travel and restore of Iceberg tables, and undoing a whole load.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{Confirmation, Effect, Label, Note, Reason};
use lakebin::service::files::Point;
use lakebin::service::tables::{CountRows, Freeze, ShowTable, Source};
use lakebin::service::undo::{FinishIncident, ListChanges, Restore, RevertIncident, ShowHistory, UndoLoad};
use serde_json::json;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

#[tokio::test]
async fn time_travel_applies_deletes_and_takes_the_latest_time_not_after_the_target() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1, 2]).await;
    table.delete_rows(&[1]).await;
    table
        .edit_metadata(|json| {
            [1_000, 3_000, 2_000]
                .into_iter()
                .enumerate()
                .for_each(|(index, time)| json["snapshot-log"][index]["timestamp-ms"] = time.into())
        })
        .await;
    let log = table.read_metadata_json().await["snapshot-log"].clone();
    let count_rows_at = async |millis| {
        lake.admin
            .run_query(CountRows {
                source: Source::Table(parse_name(TABLE)),
                at: chrono::DateTime::from_timestamp_millis(millis).map(Point::Time),
            })
            .await
    };
    for (millis, index, row_count) in [(1_999, 0, 1), (2_500, 2, 1), (3_000, 1, 2)] {
        let count = count_rows_at(millis).await.unwrap();
        assert_eq!((count.version.unwrap(), count.rows), (log[index]["snapshot-id"].to_string(), row_count));
    }
    assert_fails(count_rows_at(999).await, NotFound, "+");
}

#[tokio::test]
async fn restore_reports_schema_changes_works_when_frozen_and_is_reversible() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let good_snapshot_id = table.get_snapshot_id().await;
    let mut new_schema = build_schema();
    new_schema["fields"]
        .as_array_mut()
        .unwrap()
        .push(json!({"id": 3, "name": "extra", "type": "int", "required": false}));
    table
        .commit_updates(
            json!([{"action": "add-schema", "schema": new_schema}, {"action": "set-current-schema", "schema-id": -1}]),
        )
        .await;
    table.append(&[2]).await;
    let bad_snapshot_id = table.get_snapshot_id().await;
    lake.admin.run_change(Freeze { name: parse_name(TABLE), on: true }).await.unwrap();
    let notes = lake.admin.create_plan(build_restore_request(TABLE, good_snapshot_id)).await.unwrap().notes;
    assert_any!(notes, Note::VersionDifference { rows: Label::RowCounts { from_rows: Some(2), to_rows: Some(1) }, .. });
    assert_any!(notes, Note::SchemaChange { change } if change == "- extra int");
    assert_any!(notes, Note::SchemaKept);

    let count_columns =
        async || lake.admin.run_query(ShowTable { name: parse_name(TABLE) }).await.unwrap().summary.columns.len();
    lake.apply_and_wait(Restore { with_schema: true, ..build_restore_request(TABLE, good_snapshot_id) }).await.unwrap();
    assert_eq!((lake.read_row_ids(TABLE).await, count_columns().await), (vec![1], 2));
    lake.apply_and_wait(build_restore_request(TABLE, bad_snapshot_id)).await.unwrap();
    assert_eq!(
        (lake.read_row_ids(TABLE).await, count_columns().await),
        (vec![1, 2], 3),
        "the schema lacked a column of that version"
    );
}

#[tokio::test]
async fn concurrent_commit_is_never_overwritten() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let request = build_restore_request(TABLE, table.get_snapshot_id().await);
    table.append(&[2]).await;
    let digest = lake.admin.create_plan(request.clone()).await.unwrap().digest;
    table.append(&[3]).await;
    assert_reason!(lake.admin.apply_plan(request, &Confirmation::Digest(digest)).await, Conflict, Reason::StalePlan);
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2, 3]);
}

#[tokio::test]
async fn version_with_a_missing_file_is_not_readable_and_not_restored() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let missing_file = table.overwrite(&[2]).await;
    let broken_snapshot_id = table.get_snapshot_id().await;
    lake.advance_clock("1h");
    table.overwrite(&[3]).await;
    std::fs::remove_file(missing_file.path()).unwrap();
    let history = lake.admin.run_query(ShowHistory { source: Source::Table(parse_name(TABLE)) }).await.unwrap();
    assert_eq!(history.versions.iter().map(|version| version.readable).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(history.restorable_since, Some(history.versions[0].timestamp));
    assert_fails(
        lake.apply_and_wait(build_restore_request(TABLE, broken_snapshot_id)).await,
        Refused,
        missing_file.as_str(),
    );
}

#[tokio::test]
async fn expired_snapshot_is_restored_from_the_bin() {
    for settings in ["", "trash = 'move'"] {
        let lake = TestLake::with_settings(settings).await;
        let table = lake.create_table(TABLE, "wh/t", &[1]).await;
        let good_snapshot_id = table.get_snapshot_id().await;
        table.overwrite(&[2]).await;
        lake.advance_clock("5d");
        let entry = lake.apply_and_wait(build_expiry_request(TABLE, "")).await.unwrap().entry.unwrap();
        assert_fails(
            lake.apply_and_wait(build_restore_request(TABLE, good_snapshot_id)).await,
            FilesMissing,
            entry.as_str(),
        );
        lake.apply_and_wait(Restore { recover_files: true, ..build_restore_request(TABLE, good_snapshot_id) })
            .await
            .unwrap();
        assert_eq!((lake.read_row_ids(TABLE).await, lake.list_entry_names().await.len()), (vec![1], 0));
    }
}

#[tokio::test]
async fn multi_table_undo_can_be_reverted() {
    let lake = TestLake::new().await;
    let tables = [lake.create_table(TABLE, "wh/t", &[1]).await, lake.create_table("prod.sales.u", "wh/u", &[1]).await];
    lake.create_table("prod.sales.quiet", "wh/quiet", &[1]).await;
    let restore_time = lake.admin.service.clock().now();
    lake.advance_clock("1h");
    for table in &tables {
        table.append(&[666]).await;
    }
    tables[0].edit_metadata(|json| json["snapshots"][1]["summary"]["spark.app.id"] = "nightly-42".into()).await;
    let count_changed_tables = async |by: Option<&str>| {
        lake.admin
            .run_query(ListChanges { within: parse_name("prod"), since: restore_time, by: by.map(Into::into) })
            .await
            .unwrap()
            .len()
    };
    assert_eq!((count_changed_tables(None).await, count_changed_tables(Some("nightly")).await), (2, 1));

    lake.admin.run_change(Freeze { name: parse_name("prod.sales.u"), on: true }).await.unwrap();
    let undo = UndoLoad {
        tables: vec![parse_name(TABLE), parse_name("prod.sales.u")],
        at: restore_time,
        versions: Vec::new(),
        rerun: vec![parse_name("prod.sales.quiet")],
        frozen_for_this: Vec::new(),
    };
    let outcome = lake.apply_and_wait(undo).await.unwrap();
    assert_any!(outcome.message.effects, Effect::IncidentReport { incident } if incident.rerun == [parse_name("prod.sales.quiet")] && incident.tables.iter().any(|table| (table.rows_before, table.rows_after) == (Some(2), Some(1))));
    let get_table_state = async |table| {
        (
            lake.read_row_ids(table).await.len(),
            lake.admin.run_query(ShowTable { name: parse_name(table) }).await.unwrap().frozen,
        )
    };
    assert_eq!((get_table_state(TABLE).await, get_table_state("prod.sales.u").await), ((1, true), (1, true)));

    let list_row_counts_since = async |since| {
        let table =
            lake.admin.run_query(ListChanges { within: parse_name("prod"), since, by: None }).await.unwrap().remove(0);
        table.commits.iter().chain(&table.before).map(|change| change.rows.unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(list_row_counts_since(restore_time).await, [1, 2, 1], "a rollback is a change");
    let undo_time = lake.admin.service.clock().now();
    lake.advance_clock("1h");

    let incident = outcome.incident.unwrap();
    lake.admin.run_change(FinishIncident { incident: incident.clone() }).await.unwrap();
    assert_any!(lake.apply_and_wait(RevertIncident { incident }).await.unwrap().message.effects, Effect::IncidentReport { incident } if incident.state == lakebin::domain::IncidentState::Reverted);
    assert_eq!(list_row_counts_since(undo_time).await, [2, 1]);
    assert_eq!(
        (get_table_state(TABLE).await, get_table_state("prod.sales.u").await),
        ((2, false), (2, true)),
        "the incident must unfreeze only the tables that it froze"
    );
}

#[tokio::test]
async fn time_in_a_gap_of_the_snapshot_log_has_no_version() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let mut restore_time = lake.admin.service.clock().now();
    for id in [2, 3] {
        restore_time = lake.admin.service.clock().now();
        lake.advance_clock("1h");
        table.append(&[id]).await;
    }
    // Simulates PyIceberg expiring the second snapshot while a tag retains the first.
    table
        .edit_metadata(|json| {
            ["snapshots", "snapshot-log"].iter().for_each(|list| drop(json[list].as_array_mut().unwrap().remove(1)));
            json["snapshots"][1]["parent-snapshot-id"].take();
        })
        .await;
    let restore = Restore { to: Point::Time(restore_time), ..build_restore_request(TABLE, "") };
    assert_reason!(lake.apply_and_wait(restore.clone()).await, NotFound, Reason::NoSuchSnapshot { .. });
    table.edit_metadata(|json| json["metadata-log"] = json!([])).await;
    assert_reason!(lake.apply_and_wait(restore).await, NotFound, Reason::NoVersionAt { .. });
}

#[tokio::test]
async fn table_stays_frozen_until_its_last_incident_is_finished() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    let mut restore_times = Vec::new();
    for id in [2, 3] {
        restore_times.push(lake.admin.service.clock().now());
        lake.advance_clock("1h");
        table.append(&[id]).await;
    }
    let mut incidents = Vec::new();
    for at in restore_times {
        let undo = UndoLoad {
            tables: vec![parse_name(TABLE)],
            at,
            versions: Vec::new(),
            rerun: Vec::new(),
            frozen_for_this: Vec::new(),
        };
        incidents.push(lake.apply_and_wait(undo).await.unwrap().incident.unwrap());
    }
    for (incident, stays_frozen) in incidents.into_iter().zip([true, false]) {
        lake.admin.run_change(FinishIncident { incident }).await.unwrap();
        assert_eq!(lake.admin.run_query(ShowTable { name: parse_name(TABLE) }).await.unwrap().frozen, stays_frozen);
    }
}
