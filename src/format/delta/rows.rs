//! Reads and counts rows, with deletion vectors and column mapping applied.

use std::collections::HashMap;

use arrow_array::Array;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::action::{Add, resolve_path};
use super::state::{State, get_physical_name};
use crate::domain::{Location, Result};
use crate::format::Rows;
use crate::format::decode::{open_parquet, read_batches};
use crate::format::projection::{ColumnMatching, Projection};
use crate::storage::{PARALLEL_REQUESTS, TableFileReader};

/// Appends rows from the file of `add` until `sample` has `limit` rows. `add` must be fully parsed.
pub async fn append_rows(
    sample: &mut Rows,
    files: &TableFileReader,
    root: &Location,
    state: &State,
    add: &Add,
    limit: usize,
) -> Result<()> {
    let deleted = match &add.file.deletion_vector {
        Some(vector) => vector.read_positions(files, root).await?,
        None => Default::default(),
    };
    let partition_values = add.parse_fields()?.remove("partitionValues").unwrap_or_default();
    let (schema, name_mapping) = convert_type(&state.parse_schema(), &partition_values, &mut -1);
    let maps_by_id = state.metadata["configuration"]["delta.columnMapping.mode"] == "id";
    let matching = if maps_by_id { ColumnMatching::ByFieldId } else { ColumnMatching::ByName };
    let projection = Projection::new(matching, name_mapping, HashMap::new());

    let mut batches = read_batches(files, &resolve_path(root, &add.file.path)?, limit.max(1)).await?;
    let mut first_position = 0;
    while sample.rows.len() < limit
        && let Some(batch) = batches.try_next().await?
    {
        let columns = projection.format_fields(&schema, &batch)?;
        let live = (0..batch.len()).filter(|index| !deleted.contains(first_position + *index as u64));
        for index in live.take(limit - sample.rows.len()) {
            sample.push_row(columns.iter().map(|column| column[index].as_deref()));
        }
        first_position += batch.len() as u64;
    }
    Ok(())
}

/// A file without statistics is counted by its footer.
pub async fn count_rows(files: &TableFileReader, root: &Location, state: &State) -> Result<u64> {
    let count_file = async |add: &Add| -> Result<u64> {
        if let Some(row_count) = add.get_live_row_count() {
            return Ok(row_count);
        }
        let reader = open_parquet(files, &resolve_path(root, &add.file.path)?).await?;
        let deleted_count = add.file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality);
        Ok((reader.metadata().file_metadata().num_rows().max(0) as u64).saturating_sub(deleted_count))
    };
    let counts: Vec<_> = state.active.values().map(|add| count_file(add)).collect();
    let counts = stream::iter(counts).buffer_unordered(PARALLEL_REQUESTS);
    counts.try_fold(0_u64, async |sum, count| Ok(sum.saturating_add(count))).await
}

/// Converts a Delta type to the form that [`Projection`] takes, and returns it with the name mapping of its children.
/// A partition value becomes its column's default. Fields without an id get negative ones, counting down.
fn convert_type(kind: &Value, partition_values: &Value, next_id: &mut i64) -> (Value, Value) {
    let mut convert_child = |child: &Value, id: Option<i64>| {
        let id = id.unwrap_or_else(|| std::mem::replace(next_id, *next_id - 1));
        let (converted, mapping) = convert_type(child, &Value::Null, next_id);
        (id, converted, json!({"field-id": id, "fields": mapping}))
    };
    match kind["type"].as_str() {
        Some("struct") => {
            let convert_field = |field: &Value| {
                let (id, converted, mut mapping) =
                    convert_child(&field["type"], field["metadata"]["delta.columnMapping.id"].as_i64());
                let stored_name = get_physical_name(field);
                // The protocol writes a null partition value as an empty string too.
                let value =
                    partition_values[stored_name.as_str().unwrap_or_default()].as_str().filter(|text| !text.is_empty());
                let default = value.map(|text| if converted == "binary" { hex::encode(text) } else { text.to_owned() });
                mapping["names"] = json!([stored_name]);
                (json!({"id": id, "name": field["name"], "type": converted, "initial-default": default}), mapping)
            };
            let (fields, mapping): (Vec<_>, Vec<_>) =
                kind["fields"].as_array().into_iter().flatten().map(convert_field).unzip();
            (json!({"type": "struct", "fields": fields}), mapping.into())
        }
        Some("array") => {
            let (id, element, mapping) = convert_child(&kind["elementType"], None);
            (json!({"type": "list", "element-id": id, "element": element}), json!([mapping]))
        }
        Some(_) => {
            let (key_id, key, key_mapping) = convert_child(&kind["keyType"], None);
            let (value_id, value, value_mapping) = convert_child(&kind["valueType"], None);
            let map = json!({"type": "map", "key-id": key_id, "key": key, "value-id": value_id, "value": value});
            (map, json!([key_mapping, value_mapping]))
        }
        None => {
            let primitive = match kind.as_str().unwrap_or_default() {
                "byte" | "short" | "integer" => "int",
                "timestamp" => "timestamptz",
                "timestamp_ntz" => "timestamp",
                other => other,
            };
            (primitive.into(), Value::Null)
        }
    }
}
