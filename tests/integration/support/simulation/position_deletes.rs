//! Simulates a row-level `DELETE` on an Iceberg table of format version 2.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, FormatVersion, Manifest, ManifestFile, ManifestList,
    ManifestListWriter, ManifestWriterBuilder,
};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use serde_json::{Value, json};
use uuid::Uuid;

use super::direct_access::get_metadata_path;
use super::engines::get_row_file_name;
use super::oracle::files::{FileResolver, parse_path};
use super::store::to_location;
use crate::support::TestLake;

/// The field ids that the Iceberg specification reserves for a position delete file.
const FILE_PATH_FIELD_ID: i32 = 2_147_483_546;
const POSITION_FIELD_ID: i32 = 2_147_483_545;

/// Writes a position delete file for the row `id` of `table`, and returns the updates that commit it.
pub async fn write_position_delete(lake: &TestLake, table: &str, id: u32) -> Value {
    let metadata = FileResolver::default().read_json(&get_metadata_path(lake, table).await).unwrap();
    let parent_id = metadata["current-snapshot-id"].as_i64().unwrap();
    let parent = metadata["snapshots"].as_array().unwrap().iter().find(|snapshot| snapshot["snapshot-id"] == parent_id);
    let parent_list = fs::read(parse_path(&parent.unwrap()["manifest-list"])).unwrap();
    let mut manifests = ManifestList::parse_with_version(&parent_list, FormatVersion::V2).unwrap().entries().to_vec();
    let (data_manifest, data_file) = find_data_file(&manifests, id);

    let directory = parse_path(&metadata["location"]);
    let uuid = Uuid::new_v4();
    let snapshot_id = (uuid.as_u64_pair().0 >> 1).cast_signed();
    let sequence_number = metadata["last-sequence-number"].as_i64().unwrap() + 1;
    let delete_path = directory.join(format!("data/deletes-{uuid}.parquet"));
    let delete_file = DataFileBuilder::default()
        .content(DataContentType::PositionDeletes)
        .file_path(to_location(lake, &delete_path).to_string())
        .file_format(DataFileFormat::Parquet)
        .partition(data_file.partition().clone())
        .partition_spec_id(data_manifest.metadata().partition_spec().spec_id())
        .referenced_data_file(Some(data_file.file_path().into()))
        .record_count(1)
        .file_size_in_bytes(write_delete_file(&delete_path, data_file.file_path()))
        .build();

    let open_output = |path: &Path| FileIO::new_with_fs().new_output(path.to_str().unwrap()).unwrap();
    let manifest_path = directory.join(format!("metadata/{uuid}-m0.avro"));
    let (schema, spec) = (data_manifest.metadata().schema(), data_manifest.metadata().partition_spec());
    let mut manifest_writer =
        ManifestWriterBuilder::new(open_output(&manifest_path), Some(snapshot_id), schema.clone(), spec.clone())
            .build_v2_deletes();
    manifest_writer.add_file(delete_file.unwrap(), sequence_number).unwrap();
    let manifest = manifest_writer.write_manifest_file().await.unwrap();
    manifests.push(ManifestFile { manifest_path: to_location(lake, &manifest_path).to_string(), ..manifest });

    let list_path = directory.join(format!("metadata/snap-{snapshot_id}-0-{uuid}.avro"));
    let output = open_output(&list_path).writer().await.unwrap();
    let mut list_writer = ManifestListWriter::v2(output, snapshot_id, Some(parent_id), sequence_number);
    list_writer.add_manifests(manifests.into_iter()).unwrap();
    list_writer.close().await.unwrap();
    json!([
        {"action": "add-snapshot", "snapshot": {
            "snapshot-id": snapshot_id, "parent-snapshot-id": parent_id, "sequence-number": sequence_number,
            "timestamp-ms": lake.admin.service.clock().now().timestamp_millis(), "summary": {"operation": "delete"},
            "manifest-list": to_location(lake, &list_path).to_string(), "schema-id": metadata["current-schema-id"],
        }},
        {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id},
    ])
}

/// Returns the data file of the row `id`, and the manifest that lists it.
fn find_data_file(manifests: &[ManifestFile], id: u32) -> (Manifest, DataFile) {
    let suffix = format!("/{}", get_row_file_name(id));
    let search_manifest = |listed: &ManifestFile| {
        let bytes = fs::read(parse_path(&listed.manifest_path.as_str().into())).unwrap();
        let manifest = Manifest::parse_avro(&bytes).unwrap();
        let entry = manifest.entries().iter().find(|entry| entry.is_alive() && entry.file_path().ends_with(&suffix));
        let data_file = entry?.data_file().clone();
        Some((manifest, data_file))
    };
    manifests.iter().find_map(search_manifest).unwrap()
}

/// Writes a file that deletes position 0 of `data_file_location`, and returns its size in bytes.
fn write_delete_file(path: &Path, data_file_location: &str) -> u64 {
    let build_field = |name: &str, data_type, field_id: i32| {
        Field::new(name, data_type, false)
            .with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), field_id.to_string())].into())
    };
    let schema = Schema::new(vec![
        build_field("file_path", DataType::Utf8, FILE_PATH_FIELD_ID),
        build_field("pos", DataType::Int64, POSITION_FIELD_ID),
    ]);
    let columns: Vec<ArrayRef> =
        vec![Arc::new(StringArray::from(vec![data_file_location])), Arc::new(Int64Array::from(vec![0]))];
    let batch = RecordBatch::try_new(Arc::new(schema), columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    let content = writer.write(&batch).and_then(|()| writer.into_inner()).unwrap();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, &content).unwrap();
    content.len() as u64
}
