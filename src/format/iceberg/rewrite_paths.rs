//! Rewrites the files that contain data file paths: manifests, position deletes and deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use super::avro::{self, ListedManifest};
use super::container::Container;
use super::manifest::{get_record_field, get_record_field_mut};
use crate::domain::{Digest, Error, Location, Result};
use crate::format::compute::spawn_compute;
use crate::format::{Copier, PathMapping};

/// The reserved field id of a position delete's `file_path`.
const FILE_PATH_FIELD_ID: i32 = 2_147_483_546;
const DELETE_FILE_CONCURRENCY: usize = 8;
const PUFFIN_MAGIC: &[u8] = b"PFA1";

pub fn rewrite_path_field(field: Option<&mut Avro>, map_path: impl Fn(&Location) -> Location) -> Result<()> {
    if let Some(Avro::String(path)) = field {
        *path = map_path(&path.parse()?).to_string();
    }
    Ok(())
}

/// Copies the manifest's live files, and returns the manifest rewritten to reference the copies.
pub async fn rewrite_manifest(copier: &Copier, listed: &ListedManifest) -> Result<Vec<u8>> {
    let content = copier.source.read(&listed.location).await?;
    let entry_count = listed.entry_count;
    let to_read_error = |error: Error| Error::failed(error).context(format!("cannot read {}", listed.location));
    let manifest_bytes = content.clone();
    let live = spawn_compute(move || avro::parse_live_files(&manifest_bytes, entry_count, true))
        .await
        .map_err(to_read_error)?;
    let mut unchanged_files = Vec::new();
    let mut deletes = HashMap::new();
    for (index, file) in live.files.into_iter().enumerate() {
        match live.stats.get(index) {
            Some(record) if record.references_data_files => drop(deletes.insert(file.digest(), file)),
            record => unchanged_files.push((file, record.map(|record| record.bytes))),
        }
    }
    let rewrite = async |(digest, file): (Digest, Location)| -> Result<_> {
        let content = copier.source.read(&file).await?;
        let mapping = copier.mapping.clone();
        let rewritten = spawn_compute(move || rewrite_delete_file(content, &mapping)).await;
        let rewritten = rewritten.map_err(|error| error.context(format!("cannot rewrite {file}")))?;
        Ok((digest, copier.write_rewritten_file(&copier.mapping.map_path(&file), rewritten).await?))
    };
    let rewrites: Vec<_> = deletes.into_iter().map(rewrite).collect();
    let sizes: HashMap<Digest, u64> =
        stream::iter(rewrites).buffer_unordered(DELETE_FILE_CONCURRENCY).try_collect().await?;
    let mapping = copier.mapping.clone();
    let rewrite_task =
        spawn_compute(move || Container::open(&content)?.rewrite(|record| rewrite_entry(record, &mapping, &sizes)));
    copier.copy_data_files(unchanged_files).await?;
    rewrite_task.await.map_err(to_read_error)
}

/// `sizes` has the new sizes of rewritten delete files. In an entry with status `DELETED`, only paths change.
fn rewrite_entry(mut record: Avro, mapping: &PathMapping, sizes: &HashMap<Digest, u64>) -> Result<Avro> {
    let Some(file) = get_record_field_mut(&mut record, "data_file") else { return Ok(record) };
    let size = match get_record_field(file, "file_path") {
        Some(Avro::String(path)) if !sizes.is_empty() => sizes.get(&path.parse::<Location>()?.digest()),
        _ => None,
    };
    rewrite_path_field(get_record_field_mut(file, "file_path"), |file| {
        if size.is_some() { mapping.map_path(file) } else { mapping.map_data_path(file) }
    })?;
    rewrite_path_field(get_record_field_mut(file, "referenced_data_file"), |file| mapping.map_data_path(file))?;
    if let Some(size) = size {
        get_record_field_mut(file, "file_size_in_bytes")
            .into_iter()
            .for_each(|field| *field = Avro::Long(*size as i64));
        for stale in ["column_sizes", "split_offsets"] {
            if let Some(Avro::Array(items)) = get_record_field_mut(file, stale) {
                items.clear();
            }
        }
    }
    // Equal bounds identify the single data file that the deletes apply to. Unequal bounds are invalid after the
    // rewrite.
    let is_path = |pair: &Avro| get_record_field(pair, "key") == Some(&Avro::Int(FILE_PATH_FIELD_ID));
    let [lower, upper] = ["lower_bounds", "upper_bounds"].map(|bounds| {
        let Some(Avro::Array(pairs)) = get_record_field(file, bounds) else { return None };
        let Avro::Bytes(path) = get_record_field(pairs.iter().find(|pair| is_path(pair))?, "value")? else {
            return None;
        };
        str::from_utf8(path).ok()?.parse::<Location>().ok()
    });
    let referenced_path =
        lower.filter(|lower| Some(lower) == upper.as_ref()).map(|file| mapping.map_data_path(&file).to_string());
    for bounds in ["lower_bounds", "upper_bounds"] {
        let Some(Avro::Array(pairs)) = get_record_field_mut(file, bounds) else { continue };
        pairs.retain(|pair| referenced_path.is_some() || !is_path(pair));
        let values =
            pairs.iter_mut().filter(|pair| is_path(pair)).filter_map(|pair| get_record_field_mut(pair, "value"));
        values.zip(&referenced_path).for_each(|(value, path)| *value = Avro::Bytes(path.clone().into()));
    }
    Ok(record)
}

fn rewrite_delete_file(content: Bytes, mapping: &PathMapping) -> Result<Vec<u8>> {
    match content.first_chunk() {
        Some(b"PAR1") => rewrite_parquet(content, mapping).map_err(Error::failed),
        Some(b"PFA1") => rewrite_puffin(&content, mapping),
        Some(b"Obj\x01") => {
            let container = Container::open(&content)?;
            let mut rows = container.read_records()?.collect::<Result<Vec<_>>>()?;
            rows.iter_mut().try_for_each(|row| {
                rewrite_path_field(get_record_field_mut(row, "file_path"), |file| mapping.map_data_path(file))
            })?;
            rows.sort_by_cached_key(|row| {
                if let Some(Avro::String(path)) = get_record_field(row, "file_path") {
                    path.clone()
                } else {
                    String::new()
                }
            });
            container.header.write(rows.into_iter().map(Ok))
        }
        _ => Err(Error::refused(
            "lakebin rewrites position deletes in Parquet and Avro only; let an engine compact the table",
        )),
    }
}

fn rewrite_parquet(content: Bytes, mapping: &PathMapping) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(content, options)?;
    let schema = reader.schema().clone();
    let mut batches = Vec::new();
    let column = schema.index_of("file_path")?;
    for batch in reader.build()? {
        let mut columns = batch?.columns().to_vec();
        let mut mapped_paths = HashMap::new();
        let paths = columns[column].as_string_opt::<i32>().ok_or("its paths are not text")?;
        for path in paths.iter().flatten() {
            if !mapped_paths.contains_key(path) {
                mapped_paths.insert(path, mapping.map_data_path(&path.parse()?).to_string());
            }
        }
        columns[column] = Arc::new(paths.iter().map(|path| mapped_paths.get(path?)).collect::<StringArray>());
        batches.push(RecordBatch::try_new(schema.clone(), columns)?);
    }
    // The spec requires rows sorted by path, and the mapping may change that order.
    let paths: Vec<&StringArray> = batches.iter().map(|batch| batch.column(column).as_string()).collect();
    let mut rows: Vec<_> =
        (0..batches.len()).flat_map(|batch| (0..batches[batch].num_rows()).map(move |row| (batch, row))).collect();
    rows.sort_by_key(|(batch, row)| paths[*batch].value(*row));
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
    let batches = batches.iter().collect::<Vec<_>>();
    for rows in rows.chunks(8_192) {
        writer.write(&arrow_select::interleave::interleave_record_batch(&batches, rows)?)?;
    }
    Ok(writer.into_inner()?)
}

/// Only the footer contains paths, so each deletion vector keeps its offset.
fn rewrite_puffin(content: &[u8], mapping: &PathMapping) -> Result<Vec<u8>> {
    let split_footer = || {
        // The zeros are flags: the footer is not compressed.
        let (rest, length) = content.strip_suffix(PUFFIN_MAGIC)?.strip_suffix(&[0; 4])?.split_last_chunk()?;
        rest.split_at_checked(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?)
    };
    let (blobs, footer) = split_footer().ok_or_else(|| Error::failed("its footer is damaged or compressed"))?;
    let mut footer: Value = serde_json::from_slice(footer)?;
    for blob in footer.get_mut("blobs").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(Value::String(path)) = blob.pointer_mut("/properties/referenced-data-file") {
            *path = mapping.map_data_path(&path.parse()?).to_string();
        }
    }
    let footer = serde_json::to_vec(&footer)?;
    Ok([blobs, &footer, &(footer.len() as u32).to_le_bytes(), &[0; 4], PUFFIN_MAGIC].concat())
}
