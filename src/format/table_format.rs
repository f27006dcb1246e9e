//! The properties of a table format that are known without opening a table.

use super::delta;
use crate::domain::Location;

/// What differs between table formats, beyond the methods of [`Table`](super::Table).
#[derive(Debug, PartialEq)]
pub struct TableFormat {
    pub name: &'static str,
    /// The subdirectory that holds a path-based table's log.
    log_directory: Option<&'static str>,
    /// The subdirectory in which writers may keep the same table's metadata in another format.
    converted_metadata_directory: Option<&'static str>,
    /// Data directories whose names would otherwise count as hidden.
    pub unhidden_directories: &'static [&'static str],
    /// Whether a tag can keep a snapshot's files from every engine's clean-up.
    pub supports_pins: bool,
    /// Whether a restore can keep the current schema.
    pub can_keep_schema: bool,
    /// Whether the metadata names the data files that a version has removed, which a vacuum then deletes.
    pub has_tombstones: bool,
    /// The properties that keep an engine from expiring a backup's runs.
    pub backup_properties: &'static [(&'static str, &'static str)],
    /// The source's properties that a backup omits, and a restore sets again.
    pub omitted_backup_properties: &'static [&'static str],
}

pub static ICEBERG: TableFormat = TableFormat {
    name: "Iceberg",
    log_directory: None,
    converted_metadata_directory: None,
    unhidden_directories: &[],
    supports_pins: true,
    can_keep_schema: true,
    has_tombstones: false,
    backup_properties: &[],
    omitted_backup_properties: &[],
};

pub static DELTA: TableFormat = TableFormat {
    name: "Delta",
    log_directory: Some(delta::LOG),
    converted_metadata_directory: Some("metadata"),
    unhidden_directories: &["_change_data"],
    supports_pins: false,
    can_keep_schema: false,
    has_tombstones: true,
    backup_properties: &delta::BACKUP_RETENTION_PROPERTIES,
    omitted_backup_properties: &delta::CHECKPOINT_LAYOUT_PROPERTIES,
};

impl TableFormat {
    /// The format of the table whose metadata file or log is at `metadata`.
    pub fn detect(metadata: &Location) -> &'static Self {
        if super::is_delta_log(metadata) { &DELTA } else { &ICEBERG }
    }

    /// Whether a table is the directory that holds its log. Engines open it without a catalog, so a drop moves the
    /// directory, and the next table there has the same log file names.
    pub fn is_path_based(&self) -> bool {
        self.log_directory.is_some()
    }

    /// The log of a path-based table, given its location or the log itself.
    pub fn get_log_location(&self, location: &Location) -> Option<Location> {
        let name = self.log_directory?;
        Some(if location.file_name() == name { location.clone() } else { location.join(name) })
    }

    /// Where UniForm keeps the Iceberg metadata of the table at `location`.
    pub fn get_converted_metadata_directory(&self, location: &Location) -> Option<Location> {
        self.converted_metadata_directory.map(|name| location.join(name))
    }
}

/// Whether `metadata` is the log of a path-based table. See [`TableFormat::is_path_based`].
pub fn is_path_based(metadata: &Location) -> bool {
    TableFormat::detect(metadata).is_path_based()
}
