//! Deletes files that no table can reference.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use crate::domain::{Entry, Error, Location, Result};
use crate::format;
use crate::service::registry::get_receipt_location;
use crate::storage::{FileInfo, PARALLEL_REQUESTS, Storage};

const MAX_DELETE_ATTEMPTS: u32 = 3;

pub async fn remove_receipt(storage: &Storage, entry: &Entry) -> Result<()> {
    delete_unchecked(storage, vec![get_receipt_location(&entry.trash)]).await?;
    if entry.as_partial().is_some() {
        let mut entry_metadata_files = storage.list(&entry.trash).await?;
        entry_metadata_files.retain(|file| file.location.to_original_location(&entry.trash).is_none());
        delete_listed_unchecked(storage, entry_metadata_files).await?;
    }
    storage.remove_empty_directories(&entry.trash).await
}

/// A bulk delete can fail for single keys, which the store's own retries do not cover.
pub async fn delete_with_retry(storage: &Storage, files: Vec<Location>) -> Result<Vec<(Location, Error)>> {
    let mut failures = storage.delete(&files).await?;
    for attempt in 1..MAX_DELETE_ATTEMPTS {
        if failures.is_empty() {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(200) * attempt).await;
        failures = storage.delete(&failures.into_iter().map(|(file, _)| file).collect::<Vec<_>>()).await?;
    }
    Ok(failures)
}

/// Rewrites the files that are generated from the current version of the table at `metadata`.
pub async fn regenerate_derived_files(storage: &Storage, metadata: &Location) -> Result<()> {
    let regenerate = async {
        let table = format::open_table(storage.to_file_reader(), metadata).await?;
        let Some(derived) = table.build_derived_files().await? else { return Ok(()) };
        let mut stale = storage.list(&derived.directory).await?;
        let current: HashSet<&Location> = derived.files.iter().map(|(location, _)| location).collect();
        stale.retain(|file| !current.contains(&file.location));
        // This includes Hadoop's checksum files, which would no longer match.
        delete_listed_unchecked(storage, stale).await?;
        let writes: Vec<_> =
            derived.files.iter().map(|(location, content)| storage.write(location, content.clone())).collect();
        stream::iter(writes).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    };
    let context = "the table was changed, but its symlink manifests could not be regenerated";
    regenerate.await.map_err(|error: Error| Error::failed(error.context(context)))
}

pub async fn delete_listed_unchecked(storage: &Storage, files: Vec<FileInfo>) -> Result<()> {
    delete_unchecked(storage, files.into_iter().map(|file| file.location).collect()).await
}

/// Deletes files without a reference scan. Only for files that nothing can reference: a receipt, a redundant copy, the
/// metadata of a failed commit.
pub async fn delete_unchecked(storage: &Storage, files: Vec<Location>) -> Result<()> {
    delete_with_retry(storage, files).await?.pop().map_or(Ok(()), |(_, error)| Err(error))
}
