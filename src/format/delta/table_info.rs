//! Builds a [`TableInfo`] from a Delta table's state.

use serde_json::Value;

use super::log::Log;
use super::state::State;
use crate::domain::{Error, Period, Properties, Result, Size, TableUuid};
use crate::format::iceberg::{GC_ENABLED, PURGE_PROPERTIES};
use crate::format::{Column, Summary, TableInfo};

pub const FILE_RETENTION: (&str, Period) = ("delta.deletedFileRetentionDuration", Period::days(7));
pub const LOG_RETENTION: (&str, Period) = ("delta.logRetentionDuration", Period::days(30));

/// Reads a property such as `interval 7 days`.
pub fn parse_retention(properties: &Properties, (key, default): (&str, Period)) -> Result<Period> {
    let parse = |text: &String| text.to_lowercase().trim().trim_start_matches("interval").parse();
    properties
        .get(key)
        .map_or(Ok(default), parse)
        .map_err(|_| Error::invalid(format!("{key} must be an interval such as `interval 7 days`")))
}

pub fn build_table_info(log: &Log, state: &State) -> TableInfo {
    let root = log.directory.parent();
    let properties = state.properties();
    let names = state.metadata["partitionColumns"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut files = state.active.values().map(|add| &add.file).chain(state.tombstones.values().map(|(file, _)| file));
    TableInfo {
        uuid: TableUuid::new(
            state.metadata["id"].as_str().map_or_else(|| format!("at:{}", root.canonical()), str::to_owned),
        ),
        metadata: log.directory.clone(),
        own_locations: vec![root.clone()],
        version: Some(state.version.to_string()),
        gc_disabled: properties.get(GC_ENABLED).is_some_and(|value| !value.eq_ignore_ascii_case("true")),
        auto_purge: PURGE_PROPERTIES.iter().any(|key| state.is_enabled(key)),
        // An unparsable retention is treated as infinite, so that no file is deleted.
        file_retention: Some(parse_retention(&properties, FILE_RETENTION).unwrap_or(Period::MAX)),
        updated_at: Some(state.time),
        partition_directories: names.clone().map(str::to_owned).collect(),
        has_absolute_paths: files.any(|file| file.has_absolute_path_in(&root)),
        summary: Summary {
            format: "Delta Lake".into(),
            rows: state.get_row_count(),
            size: state.active.values().map(|add| Size::of_file(add.file.size.unwrap_or(0))).sum(),
            snapshots: log.commits.len().max(1) as u64,
            columns: list_columns(&state.parse_schema()),
            partitioning: names.map(str::to_owned).collect(),
            properties,
            ..Summary::default()
        },
        location: root,
    }
}

fn list_columns(schema: &Value) -> Vec<Column> {
    let column = |field: &Value| Column {
        name: field["name"].as_str().unwrap_or_default().into(),
        kind: format_type(&field["type"]),
        required: field["nullable"] == false,
    };
    schema["fields"].as_array().into_iter().flatten().map(column).collect()
}

fn format_type(kind: &Value) -> String {
    match kind["type"].as_str() {
        Some("array") => format!("array<{}>", format_type(&kind["elementType"])),
        Some("map") => format!("map<{}, {}>", format_type(&kind["keyType"]), format_type(&kind["valueType"])),
        Some(_) => format!(
            "struct<{}>",
            list_columns(kind)
                .iter()
                .map(|column| format!("{}: {}", column.name, column.kind))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        None => kind.as_str().unwrap_or_default().into(),
    }
}
