//! Writes real Parquet files and manifests, for the demo's sample lake.

use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, FormatVersion, Literal, ManifestWriterBuilder,
    PartitionSpec, Schema, Struct,
};
use parquet::arrow::ArrowWriter;
use serde_json::Value;

use super::snapshot::{ContentType, SnapshotBuilder, get_format_version, read_current_manifest_list};
use super::{Commit, MetadataFile, file_io};
use crate::domain::{Error, Location, Properties, Result, Time};
use crate::storage::TableFileReader;

/// A data or equality delete file for [`append_sample_files`] to write.
pub struct SampleFile {
    pub location: Location,
    /// One value for each partition field, in the spec's JSON form.
    pub partition: Vec<Value>,
    /// Each cell as text, cast to its column's type.
    pub rows: Vec<Vec<String>>,
    /// If set, the file deletes rows by their first column.
    pub is_equality_delete: bool,
}

/// Writes the files and returns the commit that adds them to the main branch.
pub async fn append_sample_files(
    files: &TableFileReader,
    metadata_file: &MetadataFile,
    new_files: &[SampleFile],
    now: Time,
) -> Result<Commit> {
    let table = metadata_file.table()?;
    let schema: Arc<Schema> = Arc::new(serde_json::from_value(table.current_schema().cloned().unwrap_or_default())?);
    let spec: PartitionSpec = serde_json::from_value(table.default_spec().cloned().unwrap_or_default())?;
    let mut snapshot_builder = SnapshotBuilder::new(files, table, metadata_file.get_metadata_directory()?);
    for group in new_files.chunk_by(|a, b| a.is_equality_delete == b.is_equality_delete) {
        let output = file_io::build_file_io(files).new_output(snapshot_builder.new_manifest_location().as_str())?;
        let builder =
            ManifestWriterBuilder::new(output, Some(snapshot_builder.snapshot_id), schema.clone(), spec.clone());
        let mut writer = match (get_format_version(table)?, group[0].is_equality_delete) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (FormatVersion::V2, false) => builder.build_v2_data(),
            (FormatVersion::V2, true) => builder.build_v2_deletes(),
            (FormatVersion::V3, false) => builder.build_v3_data(),
            (FormatVersion::V3, true) => builder.build_v3_deletes(),
        };
        for file in group {
            let written = write_parquet(files, &schema, &spec, file).await?;
            let content = if file.is_equality_delete { ContentType::EqualityDeletes } else { ContentType::Data };
            snapshot_builder.record_file_change(false, content, written.record_count(), written.file_size_in_bytes());
            writer.add_file(written, snapshot_builder.sequence_number)?;
        }
        snapshot_builder.manifests.push(writer.write_manifest_file().await?);
    }
    snapshot_builder.manifests.extend(read_current_manifest_list(files, table).await?);
    snapshot_builder.into_commit(Properties::new(), now).await
}

async fn write_parquet(
    files: &TableFileReader,
    schema: &Schema,
    spec: &PartitionSpec,
    file: &SampleFile,
) -> Result<DataFile> {
    let arrow_schema = Arc::new(iceberg::arrow::schema_to_arrow_schema(schema)?);
    let columns = arrow_schema.fields().iter().enumerate().map(|(index, field)| {
        arrow_cast::cast(&file.rows.iter().map(|row| row.get(index)).collect::<StringArray>(), field.data_type())
    });
    let batch = columns
        .collect::<Result<_, _>>()
        .and_then(|columns| RecordBatch::try_new(arrow_schema.clone(), columns))
        .map_err(Error::failed)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), arrow_schema, None).map_err(Error::failed)?;
    let content = writer.write(&batch).and_then(|()| writer.into_inner()).map_err(Error::failed)?;

    let partition_type = spec.partition_type(schema)?;
    let values = file
        .partition
        .iter()
        .zip(partition_type.fields())
        .map(|(value, field)| Literal::try_from_json(value.clone(), &field.field_type));
    let data_file = DataFileBuilder::default()
        .content(if file.is_equality_delete { DataContentType::EqualityDeletes } else { DataContentType::Data })
        .equality_ids(file.is_equality_delete.then(|| vec![schema.as_struct().fields()[0].id]))
        .file_path(file.location.to_string())
        .file_format(DataFileFormat::Parquet)
        .partition(values.collect::<Result<Struct, _>>()?)
        .partition_spec_id(spec.spec_id())
        .record_count(file.rows.len() as u64)
        .file_size_in_bytes(content.len() as u64)
        .build();
    files.storage().write(&file.location, content).await?;
    data_file.map_err(Error::failed)
}
