//! Traverses table metadata to list every reachable file. Each manifest is read once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use future_queue::StreamExt as _;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_128;

use super::avro::{self, ListedManifest};
use super::metadata::{Snapshot, TableMetadata};
use crate::domain::{Digest, ErrorKind, Location, Result};
use crate::format::compute::{get_worker_count, spawn_compute};
use crate::format::{FileKind, ReachabilityOptions, ReachableFileBatch};
use crate::storage::TableFileReader;

/// High enough to hide object storage latency.
const READ_CONCURRENCY: usize = 32;
/// The memory budget per core for manifests being read, by stored size.
const BYTES_PER_CORE: usize = 8 << 20;

/// Hashes of the unparsed paths of visited manifests. Each manifest list repeats most of its predecessor.
type VisitedPaths = Arc<RwLock<HashSet<u128>>>;

enum Step {
    Emit(Result<ReachableFileBatch>),
    Open(ListedManifest),
}

pub fn list_reachable_files<'a>(
    files: &'a TableFileReader,
    table: &'a TableMetadata,
    options: &'a ReachabilityOptions,
) -> BoxStream<'a, Result<ReachableFileBatch>> {
    let is_included = move |id: i64| !options.current_version_only || table.current_snapshot_id == Some(id);
    let statistics =
        table.statistics.iter().chain(&table.partition_statistics).filter(|file| is_included(file.snapshot_id));
    let hint = format!("{}/metadata/version-hint.text", table.location);
    let direct_references = [
        build_batch(FileKind::Data, statistics.map(|file| &file.statistics_path)),
        build_batch(
            FileKind::OptionalMetadata,
            table.metadata_log.iter().map(|entry| &entry.metadata_file).chain([&hint]),
        ),
    ];

    let visited = VisitedPaths::default();
    let snapshots: Vec<_> = table
        .snapshots
        .iter()
        .filter(|snapshot| is_included(snapshot.snapshot_id))
        .map(|snapshot| list_unvisited_manifests(files, snapshot, options, visited.clone()).boxed())
        .collect();
    let mut seen = HashSet::new();
    let steps = stream::iter(snapshots).buffer_unordered(READ_CONCURRENCY).flat_map(move |(list, manifests)| {
        let mut steps = vec![Step::Emit(list)];
        match manifests {
            Ok(mut manifests) => {
                visited
                    .write()
                    .extend(manifests.iter().map(|manifest| xxh3_128(manifest.location.as_str().as_bytes())));
                manifests.retain(|manifest| seen.insert(manifest.location.digest()));
                let files = manifests.iter().map(|manifest| manifest.location.clone()).collect();
                steps.push(Step::Emit(Ok(ReachableFileBatch::new(FileKind::Manifest, files))));
                steps.extend(
                    manifests
                        .into_iter()
                        .filter(|manifest| !options.already_read.contains(&manifest.location.digest()))
                        .map(Step::Open),
                );
            }
            Err(error) => steps.push(Step::Emit(Err(error))),
        }
        stream::iter(steps)
    });
    let budget = BYTES_PER_CORE * get_worker_count();
    let min_weight = budget / READ_CONCURRENCY.max(2 * get_worker_count());
    let reads = steps.map(move |step| {
        let (bytes, read_future) = match step {
            Step::Emit(batch) => (0, ready(batch).boxed()),
            Step::Open(ListedManifest { location, entry_count: entries, bytes, .. }) => {
                let with_records = options.with_stats;
                let decode = move |bytes: &[u8]| avro::parse_live_files(bytes, entries, with_records);
                (bytes as usize, async move { read_and_decode(files, &location, decode).await }.boxed())
            }
        };
        (bytes.clamp(min_weight, BYTES_PER_CORE / 2), move |_| read_future)
    });
    stream::iter(direct_references).chain(reads.future_queue(budget)).boxed()
}

fn build_batch<'a>(kind: FileKind, paths: impl Iterator<Item = &'a String>) -> Result<ReachableFileBatch> {
    Ok(ReachableFileBatch::new(
        kind,
        paths
            .map(|path| path.parse())
            .collect::<Result<_>>()
            .map_err(|error| ErrorKind::Damaged.with_message(error))?,
    ))
}

/// Call before the `iceberg` crate reads a manifest list, because it does not detect a truncated file.
pub async fn validate_manifest_list(files: &TableFileReader, snapshot: &Snapshot) -> Result<()> {
    read_manifest_list(files, snapshot, &ReachabilityOptions::default()).await.1.map(drop)
}

/// A snapshot's manifest list, and the manifests in it.
pub async fn read_manifest_list(
    files: &TableFileReader,
    snapshot: &Snapshot,
    options: &ReachabilityOptions,
) -> (Result<ReachableFileBatch>, Result<Vec<ListedManifest>>) {
    list_unvisited_manifests(files, snapshot, options, VisitedPaths::default()).await
}

async fn list_unvisited_manifests(
    files: &TableFileReader,
    snapshot: &Snapshot,
    options: &ReachabilityOptions,
    visited: VisitedPaths,
) -> (Result<ReachableFileBatch>, Result<Vec<ListedManifest>>) {
    let manifests = async {
        let Some(list) = &snapshot.manifest_list else {
            let paths = snapshot.manifests.as_ref().ok_or_else(|| {
                ErrorKind::Damaged.with_message(format!("snapshot {} names no manifests", snapshot.snapshot_id))
            })?;
            return paths.iter().map(|path| Ok(ListedManifest::from_location(path.parse()?))).collect();
        };
        let list: Location = list.parse().map_err(|error| ErrorKind::Damaged.with_message(error))?;
        if options.already_read.contains(&list.digest()) {
            return Ok(Vec::new());
        }
        let manifests = read_and_decode(files, &list, move |list| {
            avro::parse_manifest_list(list, |path| !visited.read().contains(&xxh3_128(path.as_bytes())))
        })
        .await?;
        if manifests.is_none() && snapshot.get_summary_count("total-data-files").is_some_and(|count| count > 0) {
            return Err(ErrorKind::Damaged
                .with_message(format!("cannot read {list}: it is empty, but its snapshot has data files")));
        }
        Ok(manifests.unwrap_or_default())
    };
    (build_batch(FileKind::ManifestList, snapshot.manifest_list.iter()), manifests.await)
}

pub async fn read_and_decode<T: Send + 'static>(
    files: &TableFileReader,
    location: &Location,
    decode: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
) -> Result<T> {
    let bytes = files.read(location).await?;
    let decoded = spawn_compute(move || decode(&bytes)).await;
    decoded.map_err(|error| ErrorKind::Damaged.with_message(format!("cannot read {location}: {error}")))
}

/// Maps each snapshot id to the `targets` that it references, omitting snapshots with none. Targets that are manifests
/// or manifest lists are not opened.
pub async fn find_references_by_snapshot(
    files: &TableFileReader,
    table: &TableMetadata,
    targets: &HashSet<Digest>,
) -> Result<HashMap<i64, HashSet<Digest>>> {
    let options = ReachabilityOptions { already_read: targets.clone(), ..ReachabilityOptions::default() };
    let lists: Vec<_> =
        table.snapshots.iter().map(|snapshot| read_manifest_list(files, snapshot, &options).boxed()).collect();
    let mut lists = stream::iter(lists).buffered(READ_CONCURRENCY);
    let mut manifests = HashMap::new();
    let mut digests_by_snapshot = Vec::new();
    while let Some((list, listed)) = lists.next().await {
        let mut digests: Vec<Digest> = list?.files.iter().map(Location::digest).collect();
        for manifest in listed? {
            digests.push(manifest.location.digest());
            manifests.entry(manifest.location.digest()).or_insert(manifest);
        }
        digests_by_snapshot.push(digests);
    }
    let open =
        async |(digest, ListedManifest { location, entry_count: entries, .. })| -> Result<(Digest, Vec<Digest>)> {
            let live =
                read_and_decode(files, &location, move |bytes| avro::parse_live_files(bytes, entries, false)).await?;
            Ok((digest, live.files.iter().map(Location::digest).filter(|file| targets.contains(file)).collect()))
        };
    let reads: Vec<_> = manifests.into_iter().filter(|(digest, _)| !targets.contains(digest)).map(open).collect();
    let contents: HashMap<Digest, Vec<Digest>> =
        stream::iter(reads).buffer_unordered(READ_CONCURRENCY).try_collect().await?;
    let find_referenced = |digests: Vec<Digest>| {
        digests
            .iter()
            .flat_map(|digest| contents.get(digest).into_iter().flatten().chain(targets.get(digest)))
            .copied()
            .collect::<HashSet<_>>()
    };
    Ok(table
        .snapshots
        .iter()
        .map(|snapshot| snapshot.snapshot_id)
        .zip(digests_by_snapshot.into_iter().map(find_referenced))
        .filter(|(_, referenced)| !referenced.is_empty())
        .collect())
}
