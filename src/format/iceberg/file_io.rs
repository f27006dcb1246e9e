//! Adapts lakebin's storage to the `iceberg` crate's `FileIO`. Deletes are unsupported.

use std::error::Error as _;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use iceberg::{ErrorKind as Kind, Result};
use serde::{Deserialize, Serialize};

use crate::domain::{Error, ErrorKind, Location, ResultExt};
use crate::storage::TableFileReader;

pub fn build_file_io(files: &TableFileReader) -> FileIO {
    FileIOBuilder::new(Arc::new(StorageAdapter { files: Some(files.clone()) })).build()
}

/// The `iceberg` crate requires a serializable storage. After deserialization, `files` is `None`.
#[derive(Clone, Serialize, Deserialize)]
struct StorageAdapter {
    #[serde(skip)]
    files: Option<TableFileReader>,
}

impl std::fmt::Debug for StorageAdapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("lakebin storage")
    }
}

struct OpenFile {
    files: TableFileReader,
    location: Location,
    buffer: Vec<u8>,
}

impl StorageAdapter {
    fn open(&self, path: &str) -> Result<OpenFile> {
        Ok(OpenFile {
            files: self.files.clone().ok_or_else(build_unsupported_error)?,
            location: path.parse()?,
            buffer: Vec::new(),
        })
    }
}

fn build_unsupported_error() -> iceberg::Error {
    iceberg::Error::new(Kind::FeatureUnsupported, "lakebin's storage does not do this for the iceberg crate")
}

#[typetag::serde]
impl StorageFactory for StorageAdapter {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for StorageAdapter {
    async fn exists(&self, path: &str) -> Result<bool> {
        let file = self.open(path)?;
        Ok(file.files.head(&file.location).await.ignore_kind(ErrorKind::NoSuchFile)?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let file = self.open(path)?;
        Ok(FileMetadata { size: file.files.head(&file.location).await?.bytes })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let file = self.open(path)?;
        Ok(file.files.read(&file.location).await?)
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(self.open(path)?))
    }

    async fn write(&self, path: &str, content: Bytes) -> Result<()> {
        let file = self.open(path)?;
        Ok(file.files.storage().write(&file.location, content).await?)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        Ok(Box::new(self.open(path)?))
    }

    async fn delete(&self, _: &str) -> Result<()> {
        Err(build_unsupported_error())
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        Err(build_unsupported_error())
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        Err(build_unsupported_error())
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

#[async_trait]
impl FileRead for OpenFile {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.files.read_range(&self.location, range).await?)
    }
}

#[async_trait]
impl FileWrite for OpenFile {
    async fn write(&mut self, content: Bytes) -> Result<()> {
        self.buffer.extend_from_slice(&content);
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let size = self.buffer.len() as u64;
        self.files.storage().write(&self.location, std::mem::take(&mut self.buffer)).await?;
        Ok(FileMetadata { size })
    }
}

impl From<Error> for iceberg::Error {
    fn from(error: Error) -> Self {
        Self::new(Kind::Unexpected, "storage").with_source(error)
    }
}

/// Recovers the original lakebin error from the source chain, if there is one.
impl From<iceberg::Error> for Error {
    fn from(error: iceberg::Error) -> Self {
        let original = std::iter::successors(error.source(), |cause| (*cause).source())
            .find_map(|cause| cause.downcast_ref::<Self>());
        original.cloned().unwrap_or_else(|| Self::failed(error))
    }
}
