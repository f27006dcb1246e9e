//! Decides which deletions an unreadable root blocks.

use super::root::{GcRoot, ReadFailure, RootSource, is_damage};
use crate::domain::{Location, Name, Result, Scheme};
use crate::format::infer_location_from_metadata;
use crate::service::catalogs::Catalogs;
use crate::state::{ReferencedPrefixes, State, TableAttribute};
use crate::storage::SymlinkResolver;

/// What is known of a damaged root without reading it.
struct DamagedRoot<'a> {
    name: &'a Name,
    uuid: String,
    /// The prefixes that it owns or was seen to reference.
    prefixes: Vec<Location>,
    was_readable: bool,
}

/// Whether nothing may be deleted in `directories` while `root` cannot be read.
///
/// `recorded` are the prefixes that the table of that name referenced when it was last readable.
pub async fn blocks_deletion(
    state: &State,
    catalogs: &Catalogs,
    root: &GcRoot,
    failure: &ReadFailure,
    recorded: Option<&ReferencedPrefixes>,
    directories: &[Location],
) -> Result<bool> {
    if !is_damage(&failure.error) {
        return Ok(true);
    }
    let mut damaged = match &root.source {
        RootSource::Table(pointer) => {
            let Ok(metadata) = pointer.parse_metadata_location() else { return Ok(true) };
            let observed = state.list_tables_named(&pointer.name).await?;
            let same_metadata = observed.iter().find(|table| table.metadata == metadata);
            let uuid = failure.info.as_ref().map(|info| &info.uuid).or(same_metadata.map(|table| &table.uuid));
            let mut prefixes = vec![infer_location_from_metadata(&metadata)];
            prefixes.extend(observed.iter().flat_map(|table| table.list_owned_prefixes()));
            prefixes.extend(recorded.iter().flat_map(|recorded| recorded.prefixes.clone()));
            // An earlier table may have had the name.
            let was_readable = recorded.is_some_and(|recorded| Some(&recorded.table_uuid) == uuid);
            DamagedRoot { name: &pointer.name, uuid: uuid.cloned().unwrap_or_default(), prefixes, was_readable }
        }
        RootSource::Entry(entry) if state.has_indexed_reference(&entry.id, directories).await? => return Ok(true),
        RootSource::Entry(entry) => {
            let mut prefixes = entry.as_table().map(|table| table.list_owned_prefixes()).unwrap_or_default();
            prefixes.extend(entry.as_partial().map(|partial| partial.location.clone()));
            let was_readable = state.are_references_indexed(&entry.id).await?;
            DamagedRoot {
                name: &entry.name,
                uuid: entry.table_uuid().unwrap_or_default().into(),
                prefixes,
                was_readable,
            }
        }
    };
    damaged.prefixes.extend(failure.info.iter().flat_map(|info| info.own_locations.clone()));

    let handle = catalogs.get(damaged.name.catalog())?;
    let attributes = state.get_attributes(damaged.name.catalog(), &damaged.uuid).await?;
    if attributes.has(&TableAttribute::WrittenByUser) {
        // What cannot be read of it counts only within its database, or any editor could stop every deletion.
        if !damaged.was_readable || failure.has_references {
            let database = catalogs.get_database_or_empty(damaged.name.parent()).await?;
            damaged.prefixes.push(handle.get_database_root(&database)?);
        }
    } else if failure.has_references {
        return Ok(true);
    } else if !damaged.was_readable {
        let (local, remote): (Vec<_>, Vec<_>) =
            damaged.prefixes.iter().partition(|prefix| prefix.scheme() == Scheme::File);
        let mut buckets: Vec<Location> = remote.into_iter().map(Location::root).collect();
        // On local disk, the catalog's own directories count as its bucket.
        if !local.is_empty() {
            buckets.extend(handle.config.managed_locations.iter().chain([&handle.config.warehouse]).cloned());
        }
        damaged.prefixes.extend(buckets);
    }
    Ok(overlaps_any(&SymlinkResolver::default().canonicalize_all(&damaged.prefixes), directories))
}

pub fn overlaps_any(prefixes: &[Location], directories: &[Location]) -> bool {
    prefixes.iter().any(|prefix| directories.iter().any(|directory| prefix.overlaps(directory)))
}
