//! Lists the files that a table does not reach, with one digest in memory for each that it does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;

use super::listing::{FileListing, list_filtered};
use crate::domain::{Digest, Error, Location, Result};
use crate::format::{FileKind, ReachabilityOptions, Table};
use crate::storage::{Storage, SymlinkResolver};

/// The low 96 bits of a digest. A collision only keeps an unreachable file.
type ShortDigest = [u32; 3];

fn shorten_digest(digest: Digest) -> ShortDigest {
    [0, 32, 64].map(|shift| (digest >> shift) as u32)
}

/// Lists the files in `directories` that `table` does not reach. Fails if any part of the table cannot be read.
pub async fn list_unreachable_files(
    storage: &Storage,
    directories: &[Location],
    table: &dyn Table,
    options: &ReachabilityOptions,
) -> Result<FileListing> {
    // The flag is set until the file appears in the listing.
    let mut reachable = HashMap::<ShortDigest, AtomicBool>::new();
    let mut read_manifests = HashSet::new();
    let mut batches = table.list_reachable_files(options);
    let mut resolver = SymlinkResolver::default();
    while let Some(batch) = batches.try_next().await.map_err(Error::refused)? {
        if batch.kind.is_manifest_or_list() {
            read_manifests.extend(batch.files.iter().map(Location::digest));
        }
        for file in &batch.files {
            *reachable.entry(shorten_digest(resolver.compute_digest(file))).or_default().get_mut() |=
                batch.kind != FileKind::OptionalMetadata;
        }
    }
    let reachable = Arc::new(reachable);
    let is_unreachable = {
        let reachable = reachable.clone();
        move |file: &Location| {
            reachable
                .get(&shorten_digest(file.digest()))
                .inspect(|unlisted_flag| unlisted_flag.store(false, Relaxed))
                .is_none()
        }
    };
    let files = list_filtered(storage, directories, is_unreachable).await?;
    let mut listing = FileListing { files, read_manifests, ..FileListing::default() };

    // A file that was not listed is a symlink, elsewhere or missing. That is rare, so the table is read again for the
    // paths.
    if !listing.files.is_empty() && reachable.values().any(|unlisted_flag| unlisted_flag.load(Relaxed)) {
        let mut batches = table.list_reachable_files(options);
        while let Some(batch) = batches.try_next().await.map_err(Error::refused)? {
            let take_unlisted_flag = |file: &Location| {
                reachable
                    .get(&shorten_digest(resolver.compute_digest(file)))
                    .is_some_and(|unlisted_flag| unlisted_flag.swap(false, Relaxed))
            };
            listing.unlisted.extend(batch.files.into_iter().filter(take_unlisted_flag).map(|file| (batch.kind, file)));
        }
        let targets: HashSet<Digest> = listing.list_symlink_targets().map(|(target, _)| target).collect();
        listing.files.retain(|file| !targets.contains(&file.logical_location().digest()));
    }
    Ok(listing)
}
