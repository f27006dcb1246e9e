//! Reads only the paths out of manifests and manifest lists; decoding their statistics would take ten times as long.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::schema::AvroSchema;
use serde_json::Value;

use super::container::Container;
use crate::domain::{Error, Location, Result};
use crate::format::{FileKind, FileStats, ReachableFileBatch};

const STATUS_DELETED: i32 = 2;
const POSITION_DELETES: i32 = 1;
const ROW_COUNTS: [&str; 2] = ["added_rows_count", "existing_rows_count"];

/// The counts of a manifest's entries, under the spec's names and under those that Java once wrote.
const ENTRY_COUNTS: [&str; 6] = [
    "added_files_count",
    "existing_files_count",
    "deleted_files_count",
    "added_data_files_count",
    "existing_data_files_count",
    "deleted_data_files_count",
];

/// The fields of a manifest list entry that traversal and scans need.
pub struct ListedManifest {
    pub location: Location,
    /// The entry count that the manifest list records, or 0 if it records none.
    pub entry_count: usize,
    pub bytes: u64,
    pub has_deletes: bool,
    pub spec_id: i64,
    pub sequence_number: i64,
}

impl ListedManifest {
    /// For a manifest that an early v1 snapshot names directly, without a manifest list.
    pub fn from_location(location: Location) -> Self {
        Self { location, entry_count: 0, bytes: 0, has_deletes: false, spec_id: 0, sequence_number: 0 }
    }
}

/// The manifests whose paths satisfy `is_included`, or `None` if `list` is empty.
pub fn parse_manifest_list(list: &[u8], is_included: impl Fn(&str) -> bool) -> Result<Option<Vec<ListedManifest>>> {
    let mut manifests = Vec::new();
    let mut listed_count = 0;
    for batch in decode_batches(list, &|field| {
        matches!(field, "manifest_path" | "manifest_length" | "content" | "partition_spec_id" | "sequence_number")
            || ENTRY_COUNTS.contains(&field)
    })? {
        let counts: Vec<_> = ENTRY_COUNTS
            .iter()
            .filter_map(|name| batch.column_by_name(name)?.as_primitive_opt::<Int32Type>())
            .collect();
        let paths = as_string_array(batch.column_by_name("manifest_path"))?;
        let lengths = batch.column_by_name("manifest_length").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let contents = batch.column_by_name("content").and_then(|column| column.as_primitive_opt::<Int32Type>());
        let spec_ids =
            batch.column_by_name("partition_spec_id").and_then(|column| column.as_primitive_opt::<Int32Type>());
        let sequence_numbers =
            batch.column_by_name("sequence_number").and_then(|column| column.as_primitive_opt::<Int64Type>());
        listed_count += batch.num_rows();
        for row in (0..batch.num_rows()).filter(|row| is_included(paths.value(*row))) {
            let entry_count =
                counts.iter().filter(|count| count.is_valid(row)).map(|count| count.value(row).max(0) as usize).sum();
            manifests.push(ListedManifest {
                location: paths.value(row).parse()?,
                entry_count,
                bytes: lengths.map_or(0, |lengths| lengths.value(row) as u64),
                has_deletes: contents.is_some_and(|contents| contents.value(row) != 0),
                spec_id: spec_ids.map_or(0, |ids| ids.value(row).into()),
                sequence_number: sequence_numbers.map_or(0, |numbers| numbers.value(row)),
            });
        }
    }
    Ok((listed_count > 0).then_some(manifests))
}

/// The live data and delete files in `manifest`. Fails if it has fewer than `expected_count` entries.
pub fn parse_live_files(manifest: &[u8], expected_count: usize, with_stats: bool) -> Result<ReachableFileBatch> {
    let mut live = ReachableFileBatch::new(FileKind::Data, Vec::new());
    let mut entry_count = 0;
    let is_projected = |field: &str| {
        matches!(field, "status" | "data_file" | "file_path")
            || (with_stats && matches!(field, "content" | "file_size_in_bytes" | "record_count"))
    };
    for batch in decode_batches(manifest, &is_projected)? {
        let statuses = batch
            .column_by_name("status")
            .and_then(|column| column.as_primitive_opt::<Int32Type>())
            .ok_or_else(build_schema_error)?;
        let column = |name| batch.column_by_name("data_file")?.as_struct_opt()?.column_by_name(name);
        let paths = as_string_array(column("file_path"))?;
        let sizes = column("file_size_in_bytes").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let row_counts = column("record_count").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let contents = column("content").and_then(|column| column.as_primitive_opt::<Int32Type>());
        for row in (0..batch.num_rows()).filter(|row| statuses.value(*row) != STATUS_DELETED) {
            live.files.push(paths.value(row).parse()?);
            let references_data_files = contents.is_some_and(|contents| contents.value(row) == POSITION_DELETES);
            let row_count = row_counts.map_or(0, |counts| counts.value(row).max(0) as u64);
            live.stats.extend(sizes.map(|sizes| FileStats {
                bytes: sizes.value(row) as u64,
                row_count,
                references_data_files,
            }));
        }
        entry_count += batch.num_rows();
    }
    if entry_count < expected_count {
        return Err(Error::failed(format!(
            "it has {entry_count} of the {expected_count} entries that its list promises"
        )));
    }
    Ok(live)
}

fn decode_batches(file: &[u8], is_projected: &dyn Fn(&str) -> bool) -> Result<Vec<RecordBatch>> {
    let container = Container::open(file)?;
    let decompressed = container.decompress(&container.header.schema)?;
    let mut schema = container.header.schema;
    project_fields(&mut schema, is_projected);
    let reader = ReaderBuilder::new()
        .with_reader_schema(AvroSchema::new(schema.to_string()))
        .with_batch_size(4096)
        .build(decompressed);
    reader.and_then(Iterator::collect).map_err(Error::failed)
}

fn project_fields(record: &mut Value, is_projected: &dyn Fn(&str) -> bool) {
    if let Some(fields) = record.get_mut("fields").and_then(Value::as_array_mut) {
        fields.retain(|field| field["name"].as_str().is_some_and(is_projected));
        fields.iter_mut().for_each(|field| project_fields(&mut field["type"], is_projected));
    }
}

fn as_string_array(column: Option<&ArrayRef>) -> Result<&StringArray> {
    column.and_then(|column| column.as_string_opt()).ok_or_else(build_schema_error)
}

fn build_schema_error() -> Error {
    Error::failed("it lacks the fields that the Iceberg spec requires")
}

/// The rows in a list's data manifests, before row-level deletes. `None` if a v1 list omits the counts.
pub fn count_listed_rows(list: &[u8]) -> Result<Option<u64>> {
    let mut row_count = 0_u64;
    for batch in decode_batches(list, &|field| field == "content" || ROW_COUNTS.contains(&field))? {
        let contents = batch.column_by_name("content").and_then(|column| column.as_primitive_opt::<Int32Type>());
        for name in ROW_COUNTS {
            let counts = batch.column_by_name(name).and_then(|column| column.as_primitive_opt::<Int64Type>());
            let Some(counts) = counts.filter(|counts| counts.null_count() == 0) else { return Ok(None) };
            for row in (0..batch.num_rows()).filter(|row| contents.is_none_or(|contents| contents.value(*row) == 0)) {
                row_count = row_count.saturating_add(counts.value(row).max(0) as u64);
            }
        }
    }
    Ok(Some(row_count))
}
