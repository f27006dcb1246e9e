//! File access on local disk, S3, GCS and Azure.

mod capabilities;
mod connect;
mod delete;
mod disk;
mod listing;
mod markers;
mod parallel_listing;
pub mod provider;
mod symlinks;
mod table_file_reader;
mod transfer;
mod versions;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
pub use capabilities::{StoreCapabilities, get_capabilities};
use connect::BucketClient;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use provider::{BucketSettings, Provider};
pub use symlinks::SymlinkResolver;
pub use table_file_reader::TableFileReader;
pub use versions::{DeletedObject, VersionListing};

use crate::domain::{Digest, Error, ErrorKind, Location, Properties, Result, Scheme, Size, Time};

/// The maximum number of concurrent requests in one bulk operation.
pub const PARALLEL_REQUESTS: usize = 64;

/// The maximum size of a file that is read into memory.
const MAX_READ_BYTES: u64 = 1 << 30;

/// A predicate that selects the files to include in a listing.
pub type PathFilter = Arc<dyn Fn(&Location) -> bool + Send + Sync>;

/// The location, size and modification time of a file.
#[derive(Debug, Clone)]
pub struct FileInfo {
    pub location: Location,
    pub bytes: u64,
    pub modified: Time,
}

impl FileInfo {
    pub fn size(&self) -> Size {
        Size::of_file(self.bytes)
    }
}

/// The type of a storage request, for interceptors and error messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RequestKind {
    Read,
    Write,
    List,
    Move,
    Delete,
}

/// A hook that runs before each request, to count, delay or fail it.
#[async_trait]
pub trait Interceptor: Send + Sync {
    async fn before_request(&self, request: RequestKind, location: &Location) -> Result<()>;
}

/// Access to all buckets with one set of credentials. Clones share the cache of bucket clients.
#[derive(Clone)]
pub struct Storage {
    properties: Arc<Properties>,
    buckets: Arc<Mutex<HashMap<Location, Arc<BucketClient>>>>,
    /// The host of each Azure account. A location that was derived from a trash path has no host.
    azure_hosts: Arc<Mutex<HashMap<String, String>>>,
    /// See [`Self::with_deleted_versions`].
    deleted_versions: Arc<HashMap<Digest, DeletedObject>>,
    interceptor: Option<Arc<dyn Interceptor>>,
}

impl Storage {
    pub fn new(properties: Properties, interceptor: Option<Arc<dyn Interceptor>>) -> Self {
        Self {
            properties: Arc::new(properties),
            buckets: Arc::default(),
            azure_hosts: Arc::default(),
            deleted_versions: Arc::default(),
            interceptor,
        }
    }

    /// A storage with the same interceptor and the credentials in `properties`.
    pub fn with_properties(&self, properties: Properties) -> Self {
        Self::new(properties, self.interceptor.clone())
    }

    async fn run_interceptor(&self, request: RequestKind, location: &Location) -> Result<()> {
        match &self.interceptor {
            Some(interceptor) => interceptor.before_request(request, location).await,
            None => Ok(()),
        }
    }

    async fn get_bucket(&self, location: &Location) -> Result<Arc<BucketClient>> {
        let root = location.root();
        if let Some(bucket) = self.buckets.lock().get(&root) {
            return Ok(bucket.clone());
        }
        let account = location.bucket().split_once('@').map_or("", |(_, account)| account);
        let azure_host =
            location.azure_host().map(str::to_owned).or_else(|| self.azure_hosts.lock().get(account).cloned());
        // Boxed, because this large future would otherwise be inlined into the future of every request.
        let bucket = Box::pin(connect::connect_bucket(location, azure_host.as_deref(), &self.properties))
            .await
            .map_err(|error| error.context(format!("cannot connect to {root}")))?;
        self.azure_hosts.lock().extend(azure_host.map(|host| (account.to_owned(), host)));
        Ok(self.buckets.lock().entry(root).or_insert(Arc::new(bucket)).clone())
    }

    async fn get_store(&self, location: &Location) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.get_bucket(location).await?.store.clone())
    }

    /// The data protection settings of the bucket of `location`. Local disk has none.
    pub async fn fetch_bucket_settings(&self, location: &Location) -> Result<BucketSettings> {
        Ok(match &self.get_bucket(location).await?.provider {
            Provider::Disk => BucketSettings::default(),
            Provider::S3(s3) => Box::pin(s3.fetch_settings()).await,
            Provider::Azure(azure) => Box::pin(azure.fetch_settings()).await,
            Provider::Gcs(gcs) => Box::pin(gcs.fetch_settings()).await,
        })
    }

    async fn prepare_request(&self, request: RequestKind, location: &Location) -> Result<(Arc<dyn ObjectStore>, Path)> {
        self.run_interceptor(request, location).await?;
        Ok((self.get_store(location).await?, to_object_path(location)?))
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes> {
        let (store, path) = self.prepare_request(RequestKind::Read, location).await?;
        let version = self.deleted_versions.get(&location.digest()).map(|deleted| deleted.version_id.clone());
        let file = spawn_read(async move { store.get_opts(&path, GetOptions::new().with_version(version)).await })
            .await
            .map_err(map_store_error(RequestKind::Read, location))?;
        if file.meta.size > MAX_READ_BYTES {
            return Err(Error::failed(format!("{location} is over the limit of 1 GiB for a metadata file")));
        }
        file.bytes().await.map_err(map_store_error(RequestKind::Read, location))
    }

    pub async fn read_range(&self, location: &Location, range: Range<u64>) -> Result<Bytes> {
        let (store, path) = self.prepare_request(RequestKind::Read, location).await?;
        spawn_read(async move { store.get_range(&path, range).await })
            .await
            .map_err(map_store_error(RequestKind::Read, location))
    }

    pub async fn head(&self, location: &Location) -> Result<Option<FileInfo>> {
        if let Some(deleted) = self.deleted_versions.get(&location.digest()) {
            return Ok(Some(deleted.file.clone()));
        }
        let (store, path) = self.prepare_request(RequestKind::Read, location).await?;
        match spawn_read(async move { store.head(&path).await }).await {
            Ok(meta) => {
                Ok(Some(FileInfo { location: location.clone(), bytes: meta.size, modified: meta.last_modified }))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(map_store_error(RequestKind::Read, location)(error)),
        }
    }

    pub async fn write(&self, location: &Location, content: impl Into<Bytes>) -> Result<()> {
        let (store, path) = self.prepare_request(RequestKind::Write, location).await?;
        store.put(&path, content.into().into()).await.map_err(map_store_error(RequestKind::Write, location))?;
        Ok(())
    }

    /// Atomically creates a file. Returns `false` if it already exists.
    pub async fn write_if_absent(&self, location: &Location, content: impl Into<Bytes>) -> Result<bool> {
        let (store, path) = self.prepare_request(RequestKind::Write, location).await?;
        match store.put_opts(&path, content.into().into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            result => result.map(|_| true).map_err(map_store_error(RequestKind::Write, location)),
        }
    }
}

/// Runs a read in its own task. A read in a stream that is not being polled could otherwise hold the client's
/// credentials lock and block all other requests indefinitely.
async fn spawn_read<T: Send + 'static>(
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> object_store::Result<T> {
    tokio::spawn(request).await?
}

/// `Path::parse` preserves the key's bytes, whereas `Path::from` would percent-encode them and address another object.
fn to_object_path(location: &Location) -> Result<Path> {
    let key = match location.scheme() {
        Scheme::File => location.canonical().trim_start_matches("file:").trim_start_matches('/'),
        _ => location.key(),
    };
    let path = Path::parse(key).ok().filter(|_| !key.starts_with('/'));
    path.ok_or_else(|| {
        Error::failed(format!("cannot address {location}: its key has an empty segment or a control character"))
    })
}

fn map_store_error(request: RequestKind, location: &Location) -> impl Fn(object_store::Error) -> Error {
    move |error| match error {
        object_store::Error::NotFound { .. } if request == RequestKind::Read => {
            ErrorKind::NoSuchFile.with_cause(format!("{location} does not exist"))
        }
        error => Error::failed(error).context(format!("cannot {request} {location}")),
    }
}
