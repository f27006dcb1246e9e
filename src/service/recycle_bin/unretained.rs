//! Finds the files of an entry that have no link or copy in its trash directory.

use std::collections::HashSet;
use std::sync::Arc;

use crate::domain::{Digest, Entry, ErrorKind, Location, Result, ResultExt, intersection};
use crate::format::ReachabilityOptions;
use crate::service::catalogs::Catalogs;
use crate::service::files::{FileListing, head_files, list_unreachable_files};
use crate::service::gc::read_file_list;
use crate::service::registry::{EntryFinder, ParentTableState, has_random_suffix};
use crate::storage::{FileInfo, SymlinkResolver, TableFileReader};

/// Lists the files that an engine's clean-up could still delete.
pub struct UnretainedFiles {
    pub catalogs: Arc<Catalogs>,
    pub entries: Arc<EntryFinder>,
}

impl UnretainedFiles {
    pub async fn list_unretained_files(&self, entry: &Entry) -> Result<Vec<FileInfo>> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let trash_listing =
            FileListing::list(&TableFileReader::new(&handle.storage, vec![entry.trash.clone()]), &[]).await?;
        let retained_digests: HashSet<Digest> =
            trash_listing.files.iter().map(|file| file.logical_location().digest()).collect();
        let mut files = match (entry.as_table(), entry.as_partial()) {
            (Some(table), _) => {
                let Some(reader) = self.entries.open_entry(entry).await.ignore_kind(ErrorKind::NoSuchFile)? else {
                    return Ok(Vec::new());
                };
                let prefixes = table.get_retainable_prefixes();
                let locations = SymlinkResolver::default()
                    .canonicalize_all(table.own_locations.iter().chain(&table.past_locations));
                // No later table gets a directory with a random suffix.
                let (unique, reusable): (Vec<_>, Vec<_>) =
                    locations.into_iter().partition(|location| has_random_suffix(location, &entry.name));
                let directories = intersection(&Location::remove_nested(reusable), prefixes);
                let options = ReachabilityOptions::default();
                let mut listing =
                    FileListing::list_and_mark(&handle.reader(), &directories, &*reader.table, &options).await?;
                let mut resolver = SymlinkResolver::default();
                listing.unlisted.retain(|(_, file)| {
                    let file = resolver.canonicalize(file);
                    !file.is_within(&unique) && !retained_digests.contains(&file.digest())
                });
                listing.add_unlisted_files(&handle.reader(), Some(prefixes)).await?;
                list_required_files(&listing)
            }
            (_, Some(partial)) => {
                // After a drop, the same paths may be another table's.
                let ParentTableState::Live(live) = self.entries.find_parent_table(entry).await? else {
                    return Ok(Vec::new());
                };
                if partial.detached_metadata.is_some() {
                    // This includes files that a later expiry has freed since.
                    let directories = intersection(
                        &SymlinkResolver::default()
                            .canonicalize_all(live.info.own_locations.iter().chain(&live.list_past_locations())),
                        &partial.managed_prefixes,
                    );
                    let options = ReachabilityOptions::default();
                    let mut listing =
                        list_unreachable_files(&handle.storage, &directories, &*live.table, &options).await?;
                    listing.mark_reachable(&*self.entries.open_entry(entry).await?.table, &options).await;
                    list_required_files(&listing)
                } else {
                    let mut listed = read_file_list(&handle.storage, &entry.trash).await?;
                    listed.retain(|file| {
                        !retained_digests.contains(&file.digest()) && file.is_within(&partial.managed_prefixes)
                    });
                    head_files(&handle.reader(), listed).await?.0
                }
            }
            _ => Vec::new(),
        };
        files.retain(|file| !retained_digests.contains(&file.location.digest()));
        Ok(files)
    }
}

fn list_required_files(listing: &FileListing) -> Vec<FileInfo> {
    let required = listing.list_reachable().filter(|file| file.kind.is_some_and(|kind| kind.is_required()));
    required.map(|file| file.info.clone()).collect()
}
