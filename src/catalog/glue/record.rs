//! Parsing and building Glue table records.

use serde_json::{Value, json};

use crate::catalog::Pointer;
use crate::domain::{EntryKind, Name};
use crate::format::delta::LOG;
use crate::format::{DELTA, TableInfo};

/// The fields of a table record that Glue accepts in a `TableInput`.
const TABLE_INPUT_FIELDS: [&str; 13] = [
    "Name",
    "Description",
    "Owner",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "ViewOriginalText",
    "ViewExpandedText",
    "TableType",
    "Parameters",
    "TargetTable",
];
const PROVIDER_PARAMETER: &str = "spark.sql.sources.provider";
/// The `table_type` of a table that is being removed. No writer commits to such a table.
pub const TOMBSTONE_TABLE_TYPE: &str = "LAKEBIN_DROPPED";

pub fn to_table_input(table: &Value) -> Value {
    TABLE_INPUT_FIELDS.iter().filter_map(|field| Some(((*field).to_owned(), table.get(field)?.clone()))).collect()
}

fn has_parameter(table: &Value, key: &str, value: &str) -> bool {
    table["Parameters"][key].as_str().is_some_and(|actual| actual.eq_ignore_ascii_case(value))
}

pub fn is_tombstone(table: &Value) -> bool {
    has_parameter(table, "table_type", TOMBSTONE_TABLE_TYPE)
}

/// The location of an Iceberg metadata file or a Delta log. `None` for other table types and for resource links.
pub fn get_metadata_location(table: &Value) -> Option<String> {
    let storage = &table["StorageDescriptor"];
    if is_tombstone(table) || table.get("TargetTable").is_some() {
        None
    } else if has_parameter(table, "table_type", "iceberg") {
        table["Parameters"]["metadata_location"].as_str().map(str::to_owned)
    } else if has_parameter(table, "table_type", "delta") || has_parameter(table, PROVIDER_PARAMETER, "delta") {
        // Spark may leave a placeholder in `Location`.
        let directory = storage["SerdeInfo"]["Parameters"]["path"].as_str().or(storage["Location"].as_str())?;
        Some(format!("{}/{LOG}", directory.trim_end_matches('/')))
    } else {
        None
    }
}

pub fn to_pointer(database: &Name, table: &Value) -> Option<Pointer> {
    let name = database.child(table["Name"].as_str()?);
    let metadata = get_metadata_location(table)?;
    let record = Some(to_table_input(table).to_string());
    Some(Pointer { catalog_record: record, ..Pointer::from_text(&name, EntryKind::Table, metadata) })
}

/// Points `input` at the given table, and sets the columns that Glue and Lake Formation display.
pub fn apply_table_info(mut input: Value, info: &TableInfo) -> Value {
    input["TableType"] = input.get("TableType").cloned().unwrap_or("EXTERNAL_TABLE".into());
    let old_columns = input["StorageDescriptor"]["Columns"].take();
    let location = info.location.to_string();
    if *info.format() == DELTA {
        input["Parameters"]["table_type"] = "delta".into();
        input["Parameters"][PROVIDER_PARAMETER] = "delta".into();
        input["StorageDescriptor"]["SerdeInfo"]["Parameters"]["path"] = json!(location);
    } else {
        if let Some(previous) = input["Parameters"].get("metadata_location").cloned() {
            input["Parameters"]["previous_metadata_location"] = previous;
        }
        input["Parameters"]["table_type"] = "ICEBERG".into();
        input["Parameters"]["metadata_location"] = json!(info.metadata);
    }
    let columns = info.summary.columns.iter().map(|column| {
        let existing = old_columns
            .as_array()
            .into_iter()
            .flatten()
            .find(|existing| existing["Name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(&column.name)));
        let mut glue_column = existing.cloned().unwrap_or(json!({"Name": column.name}));
        glue_column["Type"] = to_hive_type(&column.kind).into();
        glue_column
    });
    input["StorageDescriptor"]["Columns"] = columns.collect();
    input["StorageDescriptor"]["Location"] = json!(location);
    input
}

fn to_hive_type(data_type: &str) -> String {
    let translate = |token: &str| {
        // A token that ends in a colon is a field name, not a type.
        let type_name = token.trim_end_matches(['<', '>', ',']);
        let hive_type = match type_name.split('[').next().unwrap_or_default() {
            "long" => "bigint",
            "integer" => "int",
            "short" => "smallint",
            "byte" => "tinyint",
            "list" => "array",
            "fixed" => "binary",
            "time" | "uuid" => "string",
            other if other.starts_with("timestamp") && !other.ends_with(':') => "timestamp",
            _ => type_name,
        };
        format!("{hive_type}{}", &token[type_name.len()..])
    };
    data_type.replace(": ", ":").replace(", ", ",").split_inclusive(['<', '>', ',', ':']).map(translate).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn types_convert_to_hive_syntax() {
        let data_type = "struct<long: list<long>, timestamp_at: timestamptz, m: map<uuid, decimal(9, 2)>, f: fixed[4]>";
        let hive_type = "struct<long:array<bigint>,timestamp_at:timestamp,m:map<string,decimal(9,2)>,f:binary>";
        assert_eq!(super::to_hive_type(data_type), hive_type);
    }
}
