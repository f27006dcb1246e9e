//! A partitioned Iceberg table.

use lakebin::format::iceberg::SampleFile;
use serde_json::{Value, json};

use super::*;

pub const TABLE: &str = "prod.sales.t";

pub fn build_partitioned_definition(
    column_type: &str,
    partition_field: &str,
    transform: &str,
    format_version: &str,
) -> Value {
    let mut schema = build_schema();
    schema["fields"][1] = json!({"id": 2, "name": "c", "type": column_type, "required": false});
    json!({"schema": schema, "partition-spec": {"fields": [{"source-id": 2, "name": partition_field, "transform": transform}]}, "properties": {"format-version": format_version}})
}

/// Creates a table partitioned by `c`: ids 1 and 2 in `north`, 3 in `south` and 4 in null.
pub async fn create_regions_table(lake: &TestLake, format_version: &str) -> TableWriter {
    let table = lake
        .create_table_with(TABLE, "wh/sales/t", build_partitioned_definition("string", "c", "identity", format_version))
        .await;
    let mut files = Vec::new();
    for (id, region) in [(1, json!("north")), (2, json!("north")), (3, json!("south")), (4, Value::Null)] {
        files.push(SampleFile { partition: vec![region], ..table.build_data_file(&[id]).await });
    }
    table.commit_files(&files).await;
    table
}

pub async fn drop_partition(lake: &TestLake, filter: &str) -> String {
    lake.apply_and_wait(build_partition_request(TABLE, filter)).await.unwrap().entry.unwrap().to_string()
}
