//! Writes tables directly to the catalog, like an engine that bypasses lakebin.

use std::sync::Arc;

use lakebin::catalog::{self, Catalog, Pointer, PointerSwap, RemovalResult};
use lakebin::domain::{Clock, EntryKind, Location, Name};
use lakebin::format::iceberg::{Commit, MetadataFile, NewTable, SampleFile, Update, append_sample_files};
use lakebin::storage::{Storage, TableFileReader};
use serde_json::{Value, json};

use super::{TestLake, parse_name};

pub struct TableWriter {
    catalog: Arc<dyn Catalog>,
    name: Name,
    files: TableFileReader,
    clock: Clock,
}

pub fn build_schema() -> Value {
    json!({"type": "struct", "fields": [
        {"id": 1, "name": "id", "type": "long", "required": false},
        {"id": 2, "name": "region", "type": "string", "required": false},
    ]})
}

impl TestLake {
    pub fn open_catalog(&self, name: &str) -> Arc<dyn Catalog> {
        catalog::open_catalog(&self.config.catalogs[name], &Storage::new(Default::default(), None))
    }

    pub fn open_writer(&self, table: &str) -> TableWriter {
        let name = parse_name(table);
        let files = TableFileReader::for_local_disk();
        TableWriter {
            catalog: self.open_catalog(name.catalog()),
            name,
            files,
            clock: self.admin.service.clock().clone(),
        }
    }

    /// Creates an Iceberg table in `directory`, with one commit and one data file for each of `ids`.
    pub async fn create_table(&self, table: &str, directory: &str, ids: &[u32]) -> TableWriter {
        let writer = self.create_table_with(table, directory, json!({})).await;
        for id in ids {
            writer.append(&[*id]).await;
        }
        writer
    }

    /// Appends `ids` to the Delta table in `directory`, in the partition `2026-03-{day}`.
    pub async fn append_delta_rows(&self, directory: &str, day: u32, ids: &[i64]) {
        let files = TableFileReader::for_local_disk();
        let rows = ids.iter().map(|id| (*id, "tea".into())).collect::<Vec<_>>();
        lakebin::format::delta::append_sample_rows(
            &files,
            &self.get_location(directory),
            &format!("2026-03-{day:02}"),
            &rows,
            self.admin.service.clock().now(),
        )
        .await
        .unwrap();
    }

    /// Creates an empty Iceberg table. `definition` holds fields of a REST create request.
    pub async fn create_table_with(&self, table: &str, directory: &str, mut definition: Value) -> TableWriter {
        definition.as_object_mut().unwrap().entry("schema").or_insert(build_schema());
        let writer = self.open_writer(table);
        let metadata = serde_json::from_value::<NewTable>(definition)
            .unwrap()
            .into_metadata(&self.get_location(directory), writer.clock.now())
            .unwrap();
        writer.register(&metadata.write(writer.files.storage(), None).await.unwrap().0).await;
        writer
    }
}

/// Removes `table` from the catalog `prod`, bypassing lakebin.
pub async fn drop_bypassing_lakebin(lake: &TestLake, table: &str) {
    let pointer = lake.open_writer(table).load_pointer().await.unwrap();
    assert_eq!(lake.open_catalog("prod").remove_if_unchanged(&pointer).await.unwrap(), RemovalResult::Removed);
}

impl TableWriter {
    pub async fn register(&self, metadata: &Location) {
        self.catalog.create_table(&Pointer::new(&self.name, EntryKind::Table, metadata)).await.unwrap();
    }

    pub async fn load_pointer(&self) -> Option<Pointer> {
        self.catalog.load_table(&self.name).await.unwrap()
    }

    pub async fn get_metadata_location(&self) -> Location {
        self.load_pointer().await.unwrap().parse_metadata_location().unwrap()
    }

    pub async fn read_metadata(&self) -> MetadataFile {
        MetadataFile::read(&self.files, &self.get_metadata_location().await).await.unwrap()
    }

    pub async fn read_metadata_json(&self) -> Value {
        serde_json::from_slice(
            &lakebin::format::iceberg::read_json(&self.files, &self.get_metadata_location().await).await.unwrap(),
        )
        .unwrap()
    }

    pub async fn get_snapshot_id(&self) -> i64 {
        self.read_metadata_json().await["current-snapshot-id"].as_i64().unwrap()
    }

    /// Changes the current metadata file in place.
    pub async fn edit_metadata(&self, change: impl FnOnce(&mut Value)) {
        let mut json = self.read_metadata_json().await;
        change(&mut json);
        std::fs::write(self.get_metadata_location().await.path(), json.to_string()).unwrap();
    }

    async fn commit(&self, commit: Commit) {
        let pointer = self.load_pointer().await.unwrap();
        let previous = self.get_metadata_location().await;
        let next_metadata = commit.apply(&self.read_metadata().await, &previous, self.clock.now()).unwrap();
        let metadata = next_metadata.write(self.files.storage(), Some(&previous)).await.unwrap().0.to_string();
        self.catalog
            .commit_swaps(&[PointerSwap { from: Some(pointer.metadata.clone()), to: Pointer { metadata, ..pointer } }])
            .await
            .unwrap();
    }

    /// Commits updates given as in a REST request.
    pub async fn commit_updates(&self, updates: Value) {
        self.commit(serde_json::from_value(json!({"updates": updates})).unwrap()).await;
    }

    pub async fn create_tag(&self, tag: &str) {
        self.commit_updates(json!([{"action": "set-snapshot-ref", "ref-name": tag, "type": "tag", "snapshot-id": self.get_snapshot_id().await}])).await;
    }

    pub async fn build_data_file(&self, ids: &[u32]) -> SampleFile {
        let location =
            self.read_metadata().await.location().unwrap().join(&format!("data/{}.parquet", uuid::Uuid::new_v4()));
        SampleFile {
            location,
            partition: Vec::new(),
            rows: ids.iter().map(|id| vec![id.to_string()]).collect(),
            is_equality_delete: false,
        }
    }

    pub async fn commit_files(&self, files: &[SampleFile]) {
        self.commit(
            append_sample_files(&self.files, &self.read_metadata().await, files, self.clock.now()).await.unwrap(),
        )
        .await;
    }

    pub async fn append(&self, ids: &[u32]) -> Location {
        let file = self.build_data_file(ids).await;
        self.append_at(&file.location, ids).await;
        file.location
    }

    pub async fn append_at(&self, location: &Location, ids: &[u32]) {
        self.commit_files(&[SampleFile { location: location.clone(), ..self.build_data_file(ids).await }]).await;
    }

    /// Appends one data file with `rows` to `partition`.
    pub async fn append_to_partition(&self, partition: Value, rows: &[&[&str]]) -> Location {
        let rows = rows.iter().map(|row| row.iter().map(|cell| (*cell).to_owned()).collect()).collect();
        let file =
            SampleFile { partition: partition.as_array().unwrap().clone(), rows, ..self.build_data_file(&[]).await };
        self.commit_files(std::slice::from_ref(&file)).await;
        file.location
    }

    /// Commits a snapshot that contains only `ids`.
    pub async fn overwrite(&self, ids: &[u32]) -> Location {
        let file = self.build_data_file(ids).await;
        let parent_snapshot_id = self.get_snapshot_id().await;
        let mut metadata = self.read_metadata().await;
        if let MetadataFile::Table(table) = &mut metadata {
            table.current_snapshot_id = None;
        }
        let mut commit =
            append_sample_files(&self.files, &metadata, std::slice::from_ref(&file), self.clock.now()).await.unwrap();
        if let Update::AddSnapshot { snapshot } = &mut commit.updates[0] {
            snapshot.parent_snapshot_id = Some(parent_snapshot_id);
        }
        self.commit(Commit::from_updates(commit.updates)).await;
        file.location
    }

    pub async fn delete_rows(&self, ids: &[u32]) {
        self.commit_files(&[SampleFile { is_equality_delete: true, ..self.build_data_file(ids).await }]).await;
    }
}
