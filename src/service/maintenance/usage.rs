//! Attributes a catalog's bytes to tables, history, orphan files and the bin.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::Pointer;
use crate::domain::{Digest, Entry, EntryKind, Location, Result};
use crate::format;
use crate::format::{ReachabilityOptions, infer_location_from_metadata};
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::files::FileListing;
use crate::service::gc::read_file_list;
use crate::state::State;
use crate::storage::{FileInfo, SymlinkResolver};

const MAX_CONCURRENT_TABLES: usize = 4;

/// Lists all of a catalog's storage and tells, for each table, what its bytes are for.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowUsage {
    pub catalog: String,
}

/// In bytes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// A table, or a directory that no table owns.
    pub name: String,
    pub live: u64,
    /// Needed only by older versions.
    pub history: u64,
    pub orphaned: u64,
    pub bin: u64,
    pub unowned: u64,
    /// Why the table could not be measured.
    pub problem: Option<String>,
}

/// A catalog's storage use, by table and in total.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub total: UsageRow,
    /// Most to reclaim first.
    pub rows: Vec<UsageRow>,
}

impl UsageRow {
    pub const PARTS: [&str; 5] = ["live", "history", "orphaned", "in the bin", "unowned"];

    pub fn parts(&self) -> [u64; 5] {
        [self.live, self.history, self.orphaned, self.bin, self.unowned]
    }

    pub fn bytes(&self) -> u64 {
        self.parts().iter().sum()
    }
}

/// Measures a catalog's storage.
pub struct UsageReporter {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl UsageReporter {
    pub async fn measure_usage(&self, request: ShowUsage) -> Result<Usage> {
        let handle = self.catalogs.get(&request.catalog)?;
        let mut resolver = SymlinkResolver::default();
        let pointers = handle.catalog.list_tables(None).await?;
        let entries = self.state.list_all_entries().await?;
        let listings =
            join_all(self.catalogs.configured().values().map(|handle| handle.catalog.list_tables_cached(None))).await;
        let mut table_locations: Vec<Location> = listings
            .iter()
            .flatten()
            .flatten()
            .filter_map(|pointer| Some(infer_location_from_metadata(&pointer.parse_metadata_location().ok()?)))
            .collect();
        table_locations
            .extend(entries.iter().filter_map(Entry::as_table).flat_map(|table| table.own_locations.clone()));
        let mut owned_directories = resolver.canonicalize_all(&table_locations);
        let mut files_in_bin = HashSet::new();
        let entries: Vec<&Entry> = entries.iter().filter(|entry| entry.name.catalog() == request.catalog).collect();
        for entry in entries.iter().filter(|entry| entry.kind == EntryKind::Files) {
            files_in_bin.extend(
                read_file_list(&handle.storage, &entry.trash).await.unwrap_or_default().iter().map(Location::digest),
            );
        }

        let measurements: Vec<_> =
            pointers.iter().map(|pointer| measure_table(handle, pointer, &owned_directories, &files_in_bin)).collect();
        let results: Vec<_> = stream::iter(measurements).buffered(MAX_CONCURRENT_TABLES).collect().await;
        let mut rows = std::collections::BTreeMap::new();
        for (pointer, result) in pointers.iter().zip(results) {
            let (row, directories) = result
                .unwrap_or_else(|error| (UsageRow { problem: Some(error.message), ..UsageRow::default() }, Vec::new()));
            owned_directories.extend(directories);
            rows.insert(pointer.name.to_string(), row);
        }
        for entry in entries.iter().filter(|entry| entry.kind != EntryKind::Database) {
            let row = rows.entry(entry.name.to_string()).or_default();
            row.bin += entry.size.bytes;
            // A dropped Iceberg partition stays in the table's history.
            if entry.kind == EntryKind::Partition
                && entry.as_partial().is_some_and(|partial| !format::is_delta_log(&partial.metadata))
            {
                row.history = row.history.saturating_sub(entry.size.bytes);
            }
        }
        owned_directories.extend(self.catalogs.list_trash_directories());
        for (directory, unowned) in find_unowned_directories(handle, &owned_directories).await? {
            rows.insert(directory.to_string(), UsageRow { unowned, ..UsageRow::default() });
        }
        let mut rows: Vec<UsageRow> = rows.into_iter().map(|(name, row)| UsageRow { name, ..row }).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.bytes() - row.live));
        let [live, history, orphaned, bin, unowned] =
            std::array::from_fn(|index| rows.iter().map(|row| row.parts()[index]).sum());
        Ok(Usage {
            total: UsageRow { name: request.catalog, live, history, orphaned, bin, unowned, problem: None },
            rows,
        })
    }
}

/// Returns the table's usage, without its entries, and its canonical directories.
async fn measure_table(
    handle: &CatalogHandle,
    pointer: &Pointer,
    table_locations: &[Location],
    files_in_bin: &HashSet<Digest>,
) -> Result<(UsageRow, Vec<Location>)> {
    let table = format::open_table(handle.reader(), &pointer.parse_metadata_location()?).await?;
    let mut resolver = SymlinkResolver::default();
    let directories = resolver.canonicalize_all(&table.info().own_locations);
    let location = resolver.canonicalize(&table.info().location);
    let mut listing =
        FileListing::list_and_mark(&handle.reader(), &directories, &*table, &ReachabilityOptions::current()).await?;
    let is_metadata =
        |file: &FileInfo| format::detect_table_location(&file.location).is_some_and(|directory| directory == location);
    let is_log = |file: &FileInfo| table.info().is_delta() && is_metadata(file);
    let mut row = UsageRow::default();
    row.live += listing
        .files
        .extract_if(.., |file| file.kind.is_some() || is_log(&file.info))
        .map(|file| file.info.bytes)
        .sum::<u64>();
    let options = ReachabilityOptions {
        already_read: std::mem::take(&mut listing.read_manifests),
        ..ReachabilityOptions::default()
    };
    listing.mark_reachable(&*table, &options).await;
    row.problem = listing.read_errors.pop().map(|error| error.message);
    let nested_locations: Vec<Location> =
        table_locations.iter().filter(|other| location.contains(other) && **other != location).cloned().collect();
    let is_shared = table_locations.iter().filter(|other| **other == location).count() > 1;
    for file in listing.files.iter().filter(|file| !files_in_bin.contains(&file.logical_location().digest())) {
        match file.kind {
            Some(_) => row.history += file.info.bytes,
            None if !is_shared
                && location.contains(file.logical_location())
                && !file.logical_location().is_within(&nested_locations) =>
            {
                row.orphaned += file.info.bytes
            }
            None => {}
        }
    }
    Ok((row, directories))
}

/// The outermost directories under the managed locations that hold files and no table.
async fn find_unowned_directories(
    handle: &CatalogHandle,
    owned_directories: &[Location],
) -> Result<Vec<(Location, u64)>> {
    let ancestors: HashSet<Location> = owned_directories
        .iter()
        .flat_map(|directory| {
            std::iter::successors(Some(directory.clone()), |directory| {
                Some(directory.parent()).filter(|parent| parent != directory)
            })
        })
        .collect();
    let mut pending =
        Location::remove_nested(SymlinkResolver::default().canonicalize_all(&handle.config.managed_locations));
    let mut unowned = Vec::new();
    while let Some(directory) = pending.pop() {
        let files = match ancestors.contains(&directory) {
            true if owned_directories.contains(&directory) => continue,
            true => {
                pending.extend(
                    handle
                        .storage
                        .list_subdirectories(&directory)
                        .await?
                        .into_iter()
                        .filter(|child| !SymlinkResolver::is_symlink(child)),
                );
                handle.storage.list_directory(&directory).await?
            }
            false => handle.storage.list(&directory).await?,
        };
        let bytes =
            files.iter().filter(|file| !file.location.file_name().contains("lakebin")).map(|file| file.bytes).sum();
        unowned.extend((bytes > 0).then_some((directory, bytes)));
    }
    Ok(unowned)
}
