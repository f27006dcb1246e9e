//! Builds a [`TableInfo`] from an Iceberg metadata file.

use super::id_list::get_fields;
use super::metadata::MAIN_BRANCH;
use super::{MetadataFile, PURGE_PROPERTIES, get_bool_property, schema};
use crate::domain::{Error, Location, Result, Size, Time};
use crate::format::{Summary, TableInfo};

impl MetadataFile {
    pub fn table(&self) -> Result<&super::metadata::TableMetadata> {
        match self {
            Self::Table(table) => Ok(table),
            Self::View(_) => Err(Error::invalid("a view has no rows or files of its own")),
        }
    }

    /// The metadata files in the metadata log, oldest first.
    pub fn list_previous_metadata_files(&self) -> Vec<Location> {
        let log = self.table().into_iter().flat_map(|table| &table.metadata_log);
        log.filter_map(|entry| entry.metadata_file.parse().ok()).collect()
    }

    pub fn last_updated_ms(&self) -> Option<i64> {
        self.table().ok().map(|table| table.last_updated_ms)
    }

    /// `None` once the first metadata file is no longer in the metadata log.
    pub fn get_creation_time(&self, metadata: &Location) -> Option<Time> {
        let table = self.table().ok()?;
        let (file, time) = table
            .metadata_log
            .first()
            .map_or((metadata.as_str(), table.last_updated_ms), |first| (&first.metadata_file, first.timestamp_ms));
        Time::from_timestamp_millis(time).filter(|_| file.contains("/00000-"))
    }

    /// The directories that contain or contained the table's metadata files.
    pub fn list_metadata_directories(&self, metadata: &Location) -> Vec<Location> {
        let mut directories: Vec<Location> =
            self.list_previous_metadata_files().iter().chain([metadata]).map(Location::parent).collect();
        directories.extend(
            self.get_metadata_directory().into_iter().chain(self.location().map(|location| location.join("metadata"))),
        );
        directories.sort_by(|a, b| a.canonical().cmp(b.canonical()));
        directories.dedup();
        directories
    }

    pub fn build_table_info(&self, metadata: &Location) -> Result<TableInfo> {
        Ok(TableInfo {
            uuid: self.uuid(),
            metadata: metadata.clone(),
            location: self.location()?,
            own_locations: self.own_locations()?,
            version: self.table().ok().and_then(|table| table.current_snapshot_id).map(|id| id.to_string()),
            gc_disabled: self.is_gc_disabled(),
            file_retention: None,
            updated_at: self.last_updated_ms().and_then(Time::from_timestamp_millis),
            partition_directories: self.list_partition_field_names(),
            has_absolute_paths: true,
            auto_purge: PURGE_PROPERTIES.iter().any(|key| get_bool_property(self.properties(), key) == Some(true)),
            summary: Summary { properties: self.properties().clone(), ..self.build_summary() },
        })
    }

    fn list_partition_field_names(&self) -> Vec<String> {
        let specs = self.table().into_iter().flat_map(|table| &table.partition_specs);
        specs.flat_map(get_fields).map(|field| schema::to_text(&field["name"])).collect()
    }

    fn build_summary(&self) -> Summary {
        match self {
            Self::View(view) => Summary {
                format: "Iceberg view".into(),
                columns: view.current_schema().map(schema::list_columns).unwrap_or_default(),
                sql: view.current_version().map(|version| schema::to_text(&version["representations"][0]["sql"])),
                ..Summary::default()
            },
            Self::Table(table) => {
                let get_total =
                    |key| table.current_snapshot().map_or(Some(0), |snapshot| snapshot.get_summary_count(key));
                let [data_file_count, delete_file_count, bytes] =
                    ["total-data-files", "total-delete-files", "total-files-size"]
                        .map(|key| get_total(key).unwrap_or(0));
                Summary {
                    format: format!("Iceberg v{}", table.format_version),
                    rows: get_total("total-records"),
                    size: Size { files: data_file_count.saturating_add(delete_file_count), bytes },
                    snapshots: table.snapshots.len() as u64,
                    refs: table
                        .refs
                        .iter()
                        .filter(|(name, _)| *name != MAIN_BRANCH)
                        .map(|(name, reference)| format!("{} {name}", reference.kind))
                        .collect(),
                    columns: table.current_schema().map(schema::list_columns).unwrap_or_default(),
                    partitioning: table
                        .default_spec()
                        .zip(table.current_schema())
                        .map(|(spec, schema)| schema::format_partition_fields(spec, schema))
                        .unwrap_or_default(),
                    ..Summary::default()
                }
            }
        }
    }
}
