//! Finds a table's latest metadata file without a catalog.

use futures::{StreamExt, stream};

use super::{MetadataFile, is_metadata_file};
use crate::domain::{Location, Result, TableUuid};
use crate::storage::Storage;

/// Files are read in batches, most recently modified first, because the last commit is among the newest files.
const BATCH_SIZE: usize = 32;

/// The latest metadata file in `directory` of the table whose UUID and last known metadata file are `observed`, or else
/// of the table that wrote there last. Ignores the file of a failed concurrent commit, which is later and has the same
/// predecessor.
pub async fn find_latest_metadata_file(
    storage: &Storage,
    directory: &Location,
    observed: Option<(&TableUuid, &Location)>,
) -> Result<Option<Location>> {
    let mut listed = storage.list_directory(directory).await?;
    listed.retain(|file| is_metadata_file(&file.location));
    listed.sort_by(|a, b| (b.modified, b.location.file_name()).cmp(&(a.modified, a.location.file_name())));
    let files = storage.to_file_reader();
    let read = async |file: Location| Some((MetadataFile::read(&files, &file).await.ok()?, file));
    let mut versions = Vec::new();
    let mut uuid = observed.map(|(uuid, _)| uuid.to_owned());
    // A new table in the same directory may have written many files since.
    for batch in listed.chunks(BATCH_SIZE) {
        let reads: Vec<_> = batch.iter().map(|file| read(directory.join(file.location.file_name()))).collect();
        versions = stream::iter(reads).buffered(BATCH_SIZE).filter_map(std::future::ready).collect::<Vec<_>>().await;
        uuid = uuid.or(versions.first().map(|(metadata, _)| metadata.uuid()));
        versions.retain(|(metadata, _)| Some(metadata.uuid()) == uuid);
        if !versions.is_empty() {
            break;
        }
    }
    let Some((newest, _)) =
        versions.iter().max_by_key(|(metadata, file)| (parse_version_number(file), metadata.last_updated_ms()))
    else {
        return Ok(None);
    };
    let predecessor = newest.list_previous_metadata_files().pop();
    let siblings = versions.iter().filter(|(metadata, _)| {
        std::ptr::eq(metadata, newest)
            || (predecessor.is_some() && metadata.list_previous_metadata_files().pop() == predecessor)
    });
    let committed = siblings.min_by_key(|(metadata, file)| {
        (observed.is_none_or(|(_, observed)| observed != file), metadata.last_updated_ms())
    });
    Ok(committed.map(|(_, file)| file.clone()))
}

fn parse_version_number(file: &Location) -> Option<u64> {
    file.file_name().trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}
