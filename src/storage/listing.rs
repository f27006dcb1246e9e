//! Directory listings.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use super::markers::is_directory_marker;
use super::{FileInfo, PathFilter, RequestKind, Storage, disk, map_store_error, parallel_listing};
use crate::domain::{Location, Result, Scheme};

impl Storage {
    /// Every file under `directory`, at any depth. Symbolic links are neither listed nor followed.
    pub async fn list(&self, directory: &Location) -> Result<Vec<FileInfo>> {
        self.list_filtered(directory, Arc::new(|_| true)).await
    }

    /// Like [`Self::list`], but files that `filter` rejects use no memory and, on local disk, no `stat` call.
    pub async fn list_filtered(&self, directory: &Location, filter: PathFilter) -> Result<Vec<FileInfo>> {
        let (store, prefix) = self.prepare_request(RequestKind::List, directory).await?;
        if directory.scheme() == Scheme::File {
            return disk::list_files(directory.clone(), usize::MAX, filter).await;
        }
        // Azure and S3 directory buckets do not list in lexicographic order.
        let is_ordered = directory.scheme() != Scheme::Azure && !directory.bucket().ends_with("--x-s3");
        let root = directory.root();
        let matches_filter = |object: &ObjectMeta| filter(&root.join(object.location.as_ref()));
        let objects = parallel_listing::list_objects(&*store, &prefix, is_ordered, &matches_filter)
            .await
            .map_err(map_store_error(RequestKind::List, directory))?;
        Ok(to_file_infos(directory, objects))
    }

    /// The files directly in `directory`.
    pub async fn list_directory(&self, directory: &Location) -> Result<Vec<FileInfo>> {
        let (store, prefix) = self.prepare_request(RequestKind::List, directory).await?;
        if directory.scheme() == Scheme::File {
            return disk::list_files(directory.clone(), 1, Arc::new(|_| true)).await;
        }
        let listing =
            store.list_with_delimiter(Some(&prefix)).await.map_err(map_store_error(RequestKind::List, directory))?;
        let deleted =
            self.deleted_versions.values().filter(|deleted| deleted.file.location.directory() == directory.canonical());
        Ok(to_file_infos(directory, listing.objects)
            .into_iter()
            .chain(deleted.map(|deleted| deleted.file.clone()))
            .collect())
    }

    /// The immediate subdirectories of `directory`.
    pub async fn list_subdirectories(&self, directory: &Location) -> Result<Vec<Location>> {
        let (store, prefix) = self.prepare_request(RequestKind::List, directory).await?;
        let listing =
            store.list_with_delimiter(Some(&prefix)).await.map_err(map_store_error(RequestKind::List, directory))?;
        Ok(listing.common_prefixes.iter().filter_map(Path::filename).map(|name| directory.join(name)).collect())
    }
}

fn to_file_infos(directory: &Location, objects: Vec<ObjectMeta>) -> Vec<FileInfo> {
    let root = directory.root();

    let files = objects.into_iter().filter(|object| !is_directory_marker(object));
    files
        .map(|object| FileInfo {
            location: root.join(object.location.as_ref()),
            bytes: object.size,
            modified: object.last_modified,
        })
        .collect()
}
