//! Directories in buckets: Hadoop's empty marker objects, and the real directories of Azure's hierarchical namespace.

use std::collections::HashSet;
use std::iter::successors;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use tokio::task::spawn_blocking;

use super::provider::Provider;
use super::{PARALLEL_REQUESTS, RequestKind, Storage, disk, map_store_error};
use crate::domain::{Location, Result, Scheme};

/// A listing strips a marker's trailing slash, so this also matches empty files such as `_SUCCESS`.
pub(super) fn is_directory_marker(object: &ObjectMeta) -> bool {
    object.size == 0 && object.location.extension().is_none()
}

impl Storage {
    /// Removes `directory` and its subdirectories if they contain no files. Spark refuses to create a table over them.
    pub(crate) async fn remove_empty_directories(&self, directory: &Location) -> Result<()> {
        if directory.scheme() == Scheme::File {
            let directory = directory.clone();
            return Ok(spawn_blocking(move || disk::remove_empty_directories(directory.path())).await?);
        }
        let (store, prefix) = self.prepare_request(RequestKind::List, directory).await?;
        let objects: Vec<ObjectMeta> =
            store.list(Some(&prefix)).try_collect().await.map_err(map_store_error(RequestKind::List, directory))?;
        let to_location = |object: &ObjectMeta| directory.root().join(object.location.as_ref());
        let mut non_empty_directories = HashSet::new();
        for file in objects.iter().filter(|object| object.size > 0).map(to_location) {
            let ancestors =
                successors(Some(file.parent()), |ancestor| (ancestor != directory).then(|| ancestor.parent()));
            non_empty_directories.extend(
                ancestors.take_while(|ancestor| directory.contains(ancestor) && *ancestor != ancestor.parent()),
            );
        }
        let mut empty_objects: Vec<Location> =
            objects.iter().filter(|object| object.size == 0).map(to_location).collect();
        empty_objects.retain(|object| !non_empty_directories.contains(object));

        let bucket = self.get_bucket(directory).await?;
        let delete_marker = async |marker: &Location| match &bucket.provider {
            Provider::S3(s3) => s3.delete_directory_marker(marker).await,
            Provider::Gcs(gcs) => gcs.delete_directory_marker(marker).await,
            Provider::Azure(_) | Provider::Disk => Ok(()),
        };
        let deletions: Vec<_> = empty_objects.iter().map(delete_marker).collect();
        stream::iter(deletions).buffer_unordered(PARALLEL_REQUESTS).try_collect::<()>().await?;
        if !non_empty_directories.is_empty() || directory.scheme() != Scheme::Azure {
            return Ok(());
        }
        // Azure's markers have no trailing slash. On other stores such an object is a file, such as `_SUCCESS`.
        let mut markers: Vec<Location> =
            objects.iter().filter(|object| is_directory_marker(object)).map(to_location).collect();
        markers.retain(|marker| marker != directory);
        self.delete_all(&markers).await?;
        self.remove_azure_directories(directory).await
    }

    /// Deletes deepest first. Azure rejects the deletion of a directory to which a file was added concurrently.
    async fn remove_azure_directories(&self, root: &Location) -> Result<()> {
        let mut directories = vec![root.clone()];
        let mut next_index = 0;
        while let Some(directory) = directories.get(next_index) {
            directories.extend(self.list_subdirectories(directory).await?);
            next_index += 1;
        }
        for directory in directories.into_iter().rev() {
            if self.head(&directory).await?.is_some_and(|marker| marker.bytes == 0) {
                self.delete(&[directory]).await?;
            }
        }
        Ok(())
    }
}
