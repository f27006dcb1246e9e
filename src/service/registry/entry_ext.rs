//! Properties of an entry that depend on its table's format.

use crate::catalog::Pointer;
use crate::domain::{DroppedTable, Entry, Location, Name, Payload, is_short_id};
use crate::format;

/// What follows from an entry's table format.
pub trait EntryExt {
    /// The pointer that gives the dropped table `name` in its catalog.
    fn build_pointer(&self, name: &Name) -> Option<Pointer>;
    /// The dropped table, if its whole directory moves to the trash directory.
    fn as_directory_table(&self) -> Option<&DroppedTable>;
    /// Whether its files stay at their original location, and the bin may link or copy them.
    fn can_retain_files(&self) -> bool;

    /// Whether it is known to have files there that another table's orphan removal could delete.
    fn needs_retention(&self) -> bool;
}

impl EntryExt for Entry {
    fn build_pointer(&self, name: &Name) -> Option<Pointer> {
        self.as_table().map(|table| Pointer {
            catalog_record: table.catalog_record.clone(),
            ..Pointer::new(name, self.kind(), &table.metadata)
        })
    }

    fn as_directory_table(&self) -> Option<&DroppedTable> {
        self.as_table().filter(|table| format::is_path_based(&table.metadata) && !self.is_external())
    }

    fn can_retain_files(&self) -> bool {
        let can_retain = match &self.payload {
            Payload::Table(table) => {
                !table.all_moved
                    && !format::is_path_based(&table.metadata)
                    && !table.get_retainable_prefixes().is_empty()
            }
            payload => matches!(payload, Payload::Files(_)),
        };
        can_retain && !self.purge
    }

    fn needs_retention(&self) -> bool {
        let has_reusable_location = |table: &DroppedTable| {
            table
                .own_locations
                .iter()
                .chain(&table.past_locations)
                .any(|location| !has_random_suffix(location, &self.name))
        };
        self.can_retain_files() && self.as_table().is_none_or(has_reusable_location)
    }
}

/// Most catalogs give a re-created name the same directory. lakebin and Trino add a random suffix.
pub fn has_random_suffix(location: &Location, table: &Name) -> bool {
    let suffix = location.file_name().rsplit_once('-').map_or("", |(_, suffix)| suffix);
    let is_random = is_short_id(suffix) || (suffix.len() == 32 && suffix.bytes().all(|c| c.is_ascii_hexdigit()));
    is_random && location.file_name() != table.leaf()
}
