//! A storage listing, joined with the files that a table reaches.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::domain::{Digest, Error, ErrorKind, Location, Result, ResultExt};
use crate::format::{FileKind, ReachabilityOptions, Table};
use crate::storage::{FileInfo, PARALLEL_REQUESTS, Storage, SymlinkResolver, TableFileReader};

/// A file on storage, with its reachability from one table.
pub struct ListedFile {
    pub info: FileInfo,
    /// Its original location, if it is in a trash directory.
    pub origin: Option<Location>,
    /// `None` if the table does not reach it.
    pub kind: Option<FileKind>,
}

impl ListedFile {
    /// The location by which table metadata references it.
    pub fn logical_location(&self) -> &Location {
        self.origin.as_ref().unwrap_or(&self.info.location)
    }
}

/// The files in some directories. `ListedFile::kind` and `unlisted` are meaningful only after [`Self::mark_reachable`].
#[derive(Default)]
pub struct FileListing {
    pub files: Vec<ListedFile>,
    /// Reachable files that are not in the listing: missing, or in another directory.
    pub unlisted: Vec<(FileKind, Location)>,
    /// The manifests and lists that have been read.
    pub read_manifests: HashSet<Digest>,
    /// The files on storage that the filter rejected.
    pub skipped: HashSet<Digest>,
    /// Each error means that some reachable files are unknown.
    pub read_errors: Vec<Error>,
    /// The size that the table records for each file. Filled only if `ReachabilityOptions::with_stats` is set.
    pub recorded_sizes: HashMap<Digest, u64>,
}

impl FileListing {
    /// Lists `directories`, which must be canonical, and the trash directories of `reader`.
    pub async fn list(reader: &TableFileReader, directories: &[Location]) -> Result<Self> {
        let mut files = Vec::new();
        for trash in reader.trash_directories() {
            let trash_files = reader.storage().list(trash).await?.into_iter();
            files.extend(trash_files.filter_map(|file| {
                let origin = file.location.to_original_location(trash).filter(|origin| reader.is_allowed(origin))?;
                Some(ListedFile { origin: Some(origin), info: file, kind: None })
            }));
        }
        let listings = try_join_all(directories.iter().map(|directory| reader.storage().list(directory))).await?;
        files.extend(listings.into_iter().flatten().map(|file| ListedFile { info: file, origin: None, kind: None }));
        Ok(Self { files, ..Self::default() })
    }

    /// Like [`Self::list`], but keeps only the files in `directories` that satisfy `predicate`.
    pub async fn list_matching(
        reader: &TableFileReader,
        directories: &[Location],
        predicate: impl Fn(&Location) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut listing = Self::list(reader, &[]).await?;
        let skipped = Arc::new(Mutex::new(HashSet::new()));
        let skipped_by_filter = skipped.clone();
        let filter = move |file: &Location| {
            let is_match = predicate(file);
            skipped_by_filter.lock().extend((!is_match).then(|| file.digest()));
            is_match
        };
        listing.files.extend(list_filtered(reader.storage(), directories, filter).await?);
        listing.skipped = std::mem::take(&mut skipped.lock());
        Ok(listing)
    }

    pub async fn list_and_mark(
        reader: &TableFileReader,
        directories: &[Location],
        table: &dyn Table,
        options: &ReachabilityOptions,
    ) -> Result<Self> {
        let mut listing = Self::list(reader, directories).await?;
        listing.mark_reachable(table, options).await;
        Ok(listing)
    }

    /// The targets of the reachable symlinks. A listing omits symlinks, but may contain their targets.
    pub fn list_symlink_targets(&self) -> impl Iterator<Item = (Digest, FileKind)> {
        let symlinks = self.unlisted.iter().filter(|(_, file)| SymlinkResolver::is_symlink(file));
        let mut resolver = SymlinkResolver::default();
        symlinks.map(move |(kind, link)| (resolver.canonicalize(link).digest(), *kind))
    }

    /// Looks up the required files in `prefixes` that the listing did not cover, such as those at a past location.
    pub async fn add_unlisted_files(&mut self, reader: &TableFileReader, prefixes: Option<&[Location]>) -> Result<()> {
        let mut resolver = SymlinkResolver::default();
        let required =
            self.unlisted.iter().filter(|(kind, file)| kind.is_required() && !SymlinkResolver::is_symlink(file));
        let mut locations: Vec<Location> = required.map(|(_, file)| resolver.canonicalize(file)).collect();
        locations.retain(|file| prefixes.is_none_or(|prefixes| file.is_within(prefixes)));
        let files = head_files(reader, locations).await?.0;
        self.files.extend(files.into_iter().map(|info| ListedFile { info, origin: None, kind: Some(FileKind::Data) }));
        Ok(())
    }

    /// The reachable files, each once. A file in a trash directory hides the one at its original location.
    pub fn list_reachable(&self) -> impl Iterator<Item = &ListedFile> {
        let mut seen = HashSet::new();
        self.files.iter().filter(move |file| file.kind.is_some() && seen.insert(file.logical_location().digest()))
    }

    /// The reachable files whose size differs from the recorded one, each with the recorded size.
    pub fn list_size_mismatches(&self) -> impl Iterator<Item = (&ListedFile, u64)> {
        let recorded = self
            .list_reachable()
            .filter_map(|file| Some((file, *self.recorded_sizes.get(&file.logical_location().digest())?)));
        recorded.filter(|(file, bytes)| file.info.bytes != *bytes)
    }

    /// Sets the `kind` of each file that `table` reaches.
    pub async fn mark_reachable(&mut self, table: &dyn Table, options: &ReachabilityOptions) {
        let digests: Vec<Digest> = self.files.iter().map(|file| file.logical_location().digest()).collect();
        let mut kinds: HashMap<Digest, Option<FileKind>> = digests.iter().map(|digest| (*digest, None)).collect();
        let mut batches = table.list_reachable_files(options);
        let mut resolver = SymlinkResolver::default();
        while let Some(result) = batches.next().await {
            let Ok(batch) = result.map_err(|error| self.read_errors.push(error)) else { continue };
            if batch.kind.is_manifest_or_list() {
                self.read_manifests.extend(batch.files.iter().map(Location::digest));
            }
            if options.with_stats {
                // A Delta tombstone need not record a size.
                let files_with_size = batch.files.iter().zip(&batch.stats).filter(|(_, stats)| stats.bytes > 0);
                self.recorded_sizes
                    .extend(files_with_size.map(|(file, stats)| (resolver.compute_digest(file), stats.bytes)));
            }
            for file in batch.files {
                let digest = resolver.compute_digest(&file);
                if self.skipped.contains(&digest) && !kinds.contains_key(&digest) {
                    continue;
                }
                let kind = kinds.entry(digest).or_insert_with(|| {
                    self.unlisted.extend((batch.kind != FileKind::OptionalMetadata).then_some((batch.kind, file)));
                    None
                });
                *kind = (*kind).max(Some(batch.kind));
            }
        }

        for (target, kind) in self.list_symlink_targets() {
            kinds.entry(target).and_modify(|known| *known = (*known).max(Some(kind)));
        }
        for (file, digest) in self.files.iter_mut().zip(digests) {
            file.kind = file.kind.max(kinds[&digest]);
        }
    }
}

/// The files in `directories` that pass `filter`.
pub async fn list_filtered(
    storage: &Storage,
    directories: &[Location],
    filter: impl Fn(&Location) -> bool + Send + Sync + 'static,
) -> Result<Vec<ListedFile>> {
    let filter = Arc::new(filter);
    let listings =
        try_join_all(directories.iter().map(|directory| storage.list_filtered(directory, filter.clone()))).await?;
    Ok(listings.into_iter().flatten().map(|file| ListedFile { info: file, origin: None, kind: None }).collect())
}

/// The data and delete files of the table's current version.
pub async fn list_data_files(table: &dyn Table) -> Result<Vec<Location>> {
    let options = ReachabilityOptions::current();
    let batches: Vec<_> = table.list_reachable_files(&options).try_collect().await?;
    Ok(batches.into_iter().filter(|batch| batch.kind == FileKind::Data).flat_map(|batch| batch.files).collect())
}

/// Sends a HEAD request for each location. Returns the present files and the missing locations.
pub async fn head_files(reader: &TableFileReader, locations: Vec<Location>) -> Result<(Vec<FileInfo>, Vec<Location>)> {
    let head_file = |location: Location| async move {
        let info = reader.head(&location).await.ignore_kind(ErrorKind::NoSuchFile)?;
        Ok::<_, Error>((location, info))
    };
    let mut lookups = stream::iter(locations).map(head_file).buffer_unordered(PARALLEL_REQUESTS);
    let mut present = Vec::new();
    let mut missing = Vec::new();
    while let Some((location, info)) = lookups.try_next().await? {
        match info {
            Some(info) => present.push(FileInfo { location, ..info }),
            None => missing.push(location),
        }
    }
    Ok((present, missing))
}
