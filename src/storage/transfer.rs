//! Moving, copying and comparing files, within one store or between two.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use object_store::{GetOptions, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::provider::{CopySource, Provider};
use super::{FileInfo, PARALLEL_REQUESTS, RequestKind, Storage, disk, map_store_error, to_object_path};
use crate::domain::{Error, Location, Result, Scheme};

const COMPARISON_CHUNK_BYTES: u64 = 8 << 20;
/// The minimum part size. An upload has at most 10,000 parts, so a very large file uses larger ones.
const PART_BYTES: u64 = 8 << 20;
const CONCURRENT_PARTS: u64 = 4;
const STREAM_MEMORY_LIMIT_MIB: u32 = 256;
/// Bounds the memory of all streamed copies together, in MiB.
static STREAM_MEMORY: Semaphore = Semaphore::const_new(STREAM_MEMORY_LIMIT_MIB as usize);

fn is_local_pair((from, to): &(FileInfo, Location)) -> bool {
    from.location.scheme() == Scheme::File && to.scheme() == Scheme::File
}

impl Storage {
    /// Moves each file to its destination, overwriting any existing file. A source is deleted only after its copy is
    /// complete. Only the `gc` module calls this.
    pub(crate) async fn move_files(&self, pairs: Vec<(FileInfo, Location)>) -> Result<()> {
        for (from, _) in &pairs {
            self.run_interceptor(RequestKind::Move, &from.location).await?;
        }
        let (local, mut to_copy): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_local_pair);
        to_copy.extend(spawn_blocking(move || disk::rename_files(local)).await??);
        // A directory marker such as `price=1.5/` is listed like an empty file.
        for (from, to) in to_copy.extract_if(.., |(from, _)| from.bytes == 0).collect::<Vec<_>>() {
            to_copy.extend(self.head(&from.location).await?.map(|_| (from, to)));
        }

        let sources: Vec<Location> = to_copy.iter().map(|(from, _)| from.location.clone()).collect();
        self.copy_files(self, to_copy).await?;
        self.delete_all(&sources).await
    }

    /// Copies files that `source` can read, never by hard link. A copy becomes visible only when it is complete.
    pub async fn copy_files(&self, source: &Self, pairs: Vec<(FileInfo, Location)>) -> Result<()> {
        let (local, remote): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_local_pair);
        for (from, to) in &local {
            source.run_interceptor(RequestKind::Read, &from.location).await?;
            self.run_interceptor(RequestKind::Write, to).await?;
        }
        disk::copy_files(local).await?;
        let copy = async |(from, to): (FileInfo, Location)| {
            if self.try_server_side_copy(source, &from, &to).await? {
                Ok(())
            } else {
                self.stream_copy(source, from, to).await
            }
        };
        let copies: Vec<_> = remote.into_iter().map(copy).collect();
        stream::iter(copies).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    /// Preserves each file's content at a second location, even if the source is deleted: by a hard link within one
    /// file system, and otherwise by a copy.
    pub(crate) async fn retain_files(&self, pairs: Vec<(FileInfo, Location)>) -> Result<()> {
        let (local, mut to_copy): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_local_pair);
        for (_, to) in &local {
            self.run_interceptor(RequestKind::Write, to).await?;
        }
        to_copy.extend(spawn_blocking(move || disk::hard_link_files(local)).await??);
        self.copy_files(self, to_copy).await
    }

    /// Returns `false` if a server-side copy is not possible.
    async fn try_server_side_copy(&self, source: &Self, from: &FileInfo, to: &Location) -> Result<bool> {
        let is_same_identity = self.properties == source.properties;
        let is_same_store = from.location.root() == to.root() && is_same_identity;
        match (&source.get_bucket(&from.location).await?.provider, &self.get_bucket(to).await?.provider) {
            (Provider::S3(source_s3), Provider::S3(target_s3))
                if is_same_store
                    || (source_s3.endpoint == target_s3.endpoint
                        && target_s3.can_copy_across_buckets.get() != Some(&false)) =>
            {
                self.run_interceptor(RequestKind::Write, to).await?;
                // A KMS key is regional.
                let keeps_attributes = is_same_identity && source_s3.aws.region == target_s3.aws.region;
                let object = CopySource {
                    bucket: source_s3,
                    key: from.location.key(),
                    version: None,
                    preserves_attributes: keeps_attributes,
                };
                let result = target_s3.copy_object(&object, to).await;
                if is_same_store {
                    // Streaming would lose the source's attributes.
                    return result
                        .map(|()| true)
                        .map_err(|error| error.context(format!("cannot copy {}", from.location)));
                }
                target_s3.can_copy_across_buckets.get_or_init(|| result.is_ok());
                Ok(result.is_ok())
            }
            // Azure may respond before its copy is complete.
            _ if is_same_store && to.scheme() != Scheme::Azure => {
                let (store, target) = self.prepare_request(RequestKind::Write, to).await?;
                store
                    .copy(&to_object_path(&from.location)?, &target)
                    .await
                    .map(|()| true)
                    .map_err(map_store_error(RequestKind::Move, &from.location))
            }
            _ => Ok(false),
        }
    }

    async fn stream_copy(&self, source: &Self, from: FileInfo, to: Location) -> Result<()> {
        let part_bytes = PART_BYTES.max(from.bytes / 9_000);
        let mebibytes =
            from.bytes.min(part_bytes * (CONCURRENT_PARTS + 1)).div_ceil(1 << 20).min(STREAM_MEMORY_LIMIT_MIB.into());
        let _memory_permit = STREAM_MEMORY.acquire_many(mebibytes as u32).await.map_err(Error::failed)?;
        let (store, path) = self.prepare_request(RequestKind::Write, &to).await?;
        let mut writer =
            BufWriter::with_capacity(store, path, part_bytes as usize).with_max_concurrency(CONCURRENT_PARTS as usize);
        let upload = async {
            // One range request per part, since a single long response would exceed the client's timeout.
            let (store, path) = source.prepare_request(RequestKind::Read, &from.location).await?;
            let mut start = 0;
            let mut end = 1;
            while start < end {
                let range = (from.bytes > part_bytes).then(|| start..start + part_bytes);
                let read = store
                    .get_opts(&path, GetOptions::new().with_range(range))
                    .await
                    .map_err(map_store_error(RequestKind::Read, &from.location))?;
                (start, end) = (read.range.end, read.meta.size);
                let mut chunks = read.into_stream();
                while let Some(chunk) =
                    chunks.try_next().await.map_err(map_store_error(RequestKind::Read, &from.location))?
                {
                    writer.put(chunk).await.map_err(map_store_error(RequestKind::Write, &to))?;
                }
            }
            Ok(())
        };
        if let Err(error) = upload.await {
            // The parts of an incomplete multipart upload are billed and do not appear in listings.
            let _ = writer.abort().await;
            return Err(error);
        }
        Ok(writer.shutdown().await?)
    }

    /// Compares two files byte by byte. `b` is read through `other`.
    pub async fn has_same_content(&self, a: &FileInfo, other: &Self, b: &FileInfo) -> Result<bool> {
        if a.bytes != b.bytes {
            return Ok(false);
        }
        if disk::is_same_file(&a.location, &b.location) {
            return Ok(true);
        }
        for start in (0..a.bytes).step_by(COMPARISON_CHUNK_BYTES as usize) {
            let range = start..a.bytes.min(start + COMPARISON_CHUNK_BYTES);
            if self.read_range(&a.location, range.clone()).await? != other.read_range(&b.location, range).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
