//! Objects that were deleted from a versioned S3 bucket: reading their last versions and undeleting them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::iter::successors;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::provider::{MissingPath, Provider};
use super::{FileInfo, PARALLEL_REQUESTS, RequestKind, Storage};
use crate::domain::{Digest, Error, Location, Result, Scheme, Time};

/// Each comparison holds two files in memory.
const CONCURRENT_COMPARISONS: usize = 8;

/// An object whose current version is a delete marker.
#[derive(Clone)]
pub struct DeletedObject {
    /// The size and modification time of the last version.
    pub file: FileInfo,
    pub deleted_at: Time,
    pub(super) version_id: String,
    /// The ids of the delete markers that are newer than that version, newest first.
    markers: Vec<String>,
}

/// The existing and deleted objects under `directories`.
#[derive(Clone, Default)]
pub struct VersionListing {
    pub directories: Vec<Location>,
    pub present: HashSet<Digest>,
    pub deleted: HashMap<Digest, DeletedObject>,
}

impl Storage {
    /// Adds the objects under `directory` to `versions`. Only S3 reports deleted objects.
    pub async fn list_versions(&self, directory: &Location, versions: &mut VersionListing) -> Result<()> {
        versions.directories.push(directory.clone());
        let Provider::S3(s3) = &self.get_bucket(directory).await?.provider else {
            versions.present.extend(self.list(directory).await?.iter().map(|file| file.location.digest()));
            return Ok(());
        };
        self.run_interceptor(RequestKind::List, directory).await?;
        let root = directory.root();
        let mut pending_deletion: Option<(String, Time, Vec<String>)> = None;
        let listing = s3.visit_versions(directory, |version| {
            let location = root.join(&version.key);
            match (version.size, pending_deletion.take().filter(|(key, ..)| *key == version.key)) {
                (Some(_), _) if version.is_latest => drop(versions.present.insert(location.digest())),
                (None, _) if version.is_latest => {
                    pending_deletion = Some((version.key, version.last_modified, vec![version.version_id]))
                }
                // Deleting an already deleted object only adds a marker, so the oldest marker has the deletion time.
                (None, Some((key, _, markers))) => {
                    pending_deletion = Some((key, version.last_modified, [markers, vec![version.version_id]].concat()))
                }
                (Some(bytes), Some((_, at, markers))) => {
                    let file = FileInfo { location, bytes, modified: version.last_modified };
                    versions.deleted.insert(
                        file.location.digest(),
                        DeletedObject { file, deleted_at: at, version_id: version.version_id, markers },
                    );
                }
                (_, None) => {}
            }
        });
        listing.await.map_err(|error| error.context(format!("cannot list the versions in {directory}")))
    }

    /// `originals` pairs each copy with the location of its deleted original. Undeletes the originals that the bucket
    /// still has, which preserves their modification times, and returns their locations.
    pub async fn undelete_originals(&self, originals: &[(FileInfo, Location)]) -> Result<HashSet<Location>> {
        let mut versions = VersionListing::default();
        let on_s3 = originals.iter().map(|(_, original)| original).filter(|original| original.scheme() == Scheme::S3);
        for directory in Location::remove_nested(on_s3.map(Location::parent)) {
            // Without permission to list versions, the caller moves the copies back instead.
            if self.list_versions(&directory, &mut versions).await.is_err() {
                return Ok(HashSet::new());
            }
        }
        let with_deleted = self.with_deleted_versions(versions.deleted);
        // Compare the contents, because a later table at the same location can have the same file names.
        let find_equal_version = async |(copy, original): &(FileInfo, Location)| -> Result<Option<DeletedObject>> {
            let Some(deleted) = with_deleted.deleted_versions.get(&original.digest()) else { return Ok(None) };
            let is_equal = deleted.file.bytes == copy.bytes
                && with_deleted.read(original).await.ok() == Some(self.read(&copy.location).await?);
            Ok(is_equal.then(|| deleted.clone()))
        };
        let comparisons: Vec<_> = originals.iter().map(find_equal_version).collect();
        let equal: Vec<_> = stream::iter(comparisons).buffered(CONCURRENT_COMPARISONS).try_collect().await?;
        let equal: Vec<DeletedObject> = equal.into_iter().flatten().collect();
        self.undelete_files(&equal).await?;
        Ok(equal.into_iter().map(|deleted| deleted.file.location).collect())
    }

    /// A view of this storage in which `read`, `head` and `list_directory` also return the `deleted` objects.
    pub fn with_deleted_versions(&self, deleted: HashMap<Digest, DeletedObject>) -> Self {
        Self { deleted_versions: Arc::new(deleted), ..self.clone() }
    }

    pub async fn undelete_files(&self, files: &[DeletedObject]) -> Result<()> {
        let undelete = async |deleted: &DeletedObject| {
            let file = &deleted.file.location;
            self.run_interceptor(RequestKind::Write, file).await?;
            let Provider::S3(s3) = &self.get_bucket(file).await?.provider else {
                return Err(Error::invalid(format!("{file} is not on S3")));
            };
            let result = s3.undelete_object(file, &deleted.version_id, &deleted.markers).await;
            result.map_err(|error| error.context(format!("cannot undelete {file}")))
        };
        let requests: Vec<_> = files.iter().map(undelete).collect();
        stream::iter(requests).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    /// Builds the provider's shell commands for the paths that lakebin cannot undelete itself.
    pub async fn build_undelete_commands(&self, missing: Vec<MissingPath>) -> Result<Vec<String>> {
        let mut commands = Vec::new();
        for root in Location::remove_nested(missing.iter().map(|path| path.location().root())) {
            let in_bucket: Vec<MissingPath> =
                missing.iter().filter(|path| root.contains(path.location())).cloned().collect();
            commands.extend(match &self.get_bucket(&root).await?.provider {
                Provider::Azure(azure) if azure.is_hierarchical().await.unwrap_or(false) => {
                    azure.build_undelete_commands(&self.widen_to_deleted_directories(in_bucket).await?, true).await?
                }
                Provider::Azure(azure) => azure.build_undelete_commands(&in_bucket, false).await?,
                Provider::Gcs(gcs) => gcs.build_undelete_commands(&in_bucket).await?,
                Provider::Disk | Provider::S3(_) => Vec::new(),
            });
        }
        Ok(commands)
    }

    /// Replaces each path with its outermost deleted ancestor: with a hierarchical namespace, the contents of a deleted
    /// directory can only be restored with that directory.
    async fn widen_to_deleted_directories(&self, missing: Vec<MissingPath>) -> Result<Vec<MissingPath>> {
        let mut listings = HashMap::new();
        let mut seen = HashSet::new();
        let mut outermost = Vec::new();
        for mut path in missing {
            let start = if let MissingPath::Path(file) = &path { file.parent() } else { path.location().clone() };
            for directory in successors(Some(start), |directory| Some(directory.parent()))
                .take_while(|directory| *directory != directory.root())
            {
                if let Entry::Vacant(listing) = listings.entry(directory.parent()) {
                    listing.insert(self.list_subdirectories(&directory.parent()).await?);
                }
                if listings[&directory.parent()].contains(&directory) {
                    break;
                }
                path = MissingPath::Path(directory);
            }
            outermost.extend(seen.insert(path.clone()).then_some(path));
        }
        Ok(outermost)
    }
}
