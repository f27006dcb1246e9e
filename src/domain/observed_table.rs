//! The registry's record of a live table.

use serde::{Deserialize, Serialize};

use super::{DroppedTable, Entry, EntryKind, Location, Name, Size, TableUuid};

/// A live table as it was last observed. Its UUID and location identify it, so that a rename is no drop.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ObservedTable {
    pub name: Name,
    pub kind: EntryKind,
    pub uuid: TableUuid,
    pub metadata: Location,
    pub location: Location,
    pub own_locations: Vec<Location>,
    #[serde(rename = "keeps_files")]
    pub gc_disabled: bool,
    pub size: Size,
    #[serde(rename = "stamp")]
    pub version_token: String,
    pub record: Option<String>,
    pub database_id: String,
}

impl ObservedTable {
    /// The location is part of the id, because a copy of a table elsewhere has the same UUID.
    pub fn build_id(catalog: &str, uuid: &TableUuid, location: &Location) -> String {
        format!("{catalog} {uuid} {:032x}", location.digest())
    }

    /// The table of `entry`, once it is live as `name`. Its version token makes the next sync read it again.
    pub fn from_entry(entry: &Entry, table: &DroppedTable, name: &Name) -> Self {
        Self {
            name: name.clone(),
            kind: entry.kind(),
            uuid: table.uuid.clone(),
            metadata: table.metadata.clone(),
            location: table.location.clone(),
            own_locations: table.own_locations.clone(),
            gc_disabled: entry.is_external(),
            size: entry.size,
            version_token: "recovered".into(),
            record: table.catalog_record.clone(),
            database_id: entry.database_id.clone(),
        }
    }

    pub fn id(&self) -> String {
        Self::build_id(self.name.catalog(), &self.uuid, &self.location)
    }

    /// Its location, its write paths and the directory of its metadata.
    pub fn list_owned_prefixes(&self) -> Vec<Location> {
        Location::remove_nested(
            self.own_locations.iter().cloned().chain([self.location.clone(), self.metadata.parent()]),
        )
    }
}
