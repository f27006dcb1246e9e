//! Edge cases of the Delta protocol that the engines in `tests/interop` do not produce.

use lakebin::domain::ErrorKind::Refused;
use serde_json::{Value, json};

use crate::support::simulation::engines::write_delta_commit;
use crate::support::simulation::harness::Harness;
use crate::support::*;

const TABLE: &str = "lake.db.t";

fn build_header_actions(day_type: &str, features: &[&str]) -> Vec<Value> {
    let build_field = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let schema =
        json!({"type": "struct", "fields": [build_field("id", "long"), build_field("day", day_type)]}).to_string();
    let protocol = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["deletionVectors"], "writerFeatures": features});
    let metadata = json!({"id": "t", "schemaString": schema, "partitionColumns": ["day"], "configuration": {}});
    vec![json!({"protocol": protocol}), json!({"metaData": metadata})]
}

fn build_file_action() -> Value {
    json!({"path": "f.parquet", "size": 20, "partitionValues": {"day": "ab"}, "stats": r#"{"numRecords":10}"#})
}

/// "Writers must set the `baseRowId` field in recommitted `add` actions to the value of the last committed `add`
/// action with the same `path`."
#[tokio::test]
async fn restored_delta_file_keeps_row_ids_assigned_later() {
    let lake = Harness::new("metadata").await.lake;
    lake.write_file("delta/db/t/f.parquet");
    write_delta_commit(
        &lake,
        TABLE,
        0,
        [build_header_actions("string", &["deletionVectors"]), vec![json!({"add": build_file_action()})]].concat(),
    )
    .unwrap();
    let mut updated_file = build_file_action();
    (updated_file["baseRowId"], updated_file["defaultRowCommitVersion"]) = (40.into(), 1.into());
    updated_file["deletionVector"] =
        json!({"storageType": "i", "pathOrInlineDv": "x", "sizeInBytes": 1, "cardinality": 2});
    let upgrade = build_header_actions("string", &["deletionVectors", "rowTracking", "domainMetadata"]);
    write_delta_commit(
        &lake,
        TABLE,
        1,
        [upgrade, vec![json!({"remove": build_file_action()}), json!({"add": updated_file})]].concat(),
    )
    .unwrap();

    lake.apply_and_wait(build_restore_request(TABLE, 0)).await.unwrap();
    let restore = std::fs::read_to_string(lake.root.join(format!("delta/db/t/_delta_log/{:020}.json", 2))).unwrap();
    let add: Value = serde_json::from_str(restore.lines().find(|line| line.starts_with(r#"{"add""#)).unwrap()).unwrap();
    let add = &add["add"];
    assert_eq!(
        [&add["baseRowId"], &add["defaultRowCommitVersion"], &add["deletionVector"]],
        [&json!(40), &json!(1), &Value::Null]
    );
}

/// In the log, `ab` is two bytes. As a hexadecimal filter value it is one.
#[tokio::test]
async fn binary_delta_partition_is_not_read_as_hex() {
    let lake = Harness::new("metadata").await.lake;
    write_delta_commit(
        &lake,
        TABLE,
        0,
        [build_header_actions("binary", &["deletionVectors"]), vec![json!({"add": build_file_action()})]].concat(),
    )
    .unwrap();
    assert_fails(lake.admin.create_plan(build_partition_request(TABLE, "day=ab")).await, Refused, "binary");
}
