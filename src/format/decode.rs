//! Opens Parquet data files.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::basic::Type as PhysicalType;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use crate::domain::{Error, Location, Result};
use crate::storage::{FileInfo, Storage, TableFileReader};

pub const BATCH_ROWS: usize = 8_192;

/// Adapts a table's file to the `parquet` crate's async reader.
pub struct ParquetFile {
    files: TableFileReader,
    location: Location,
    bytes: u64,
}

impl AsyncFileReader for ParquetFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.files
            .read_range(&self.location, range)
            .map(|read| read.map_err(|error| ParquetError::External(error.into())))
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let bytes = self.bytes;
        async move { ParquetMetaDataReader::new().load_and_finish(self, bytes).await.map(Arc::new) }.boxed()
    }
}

/// Uses the Parquet schema alone, since an embedded Arrow schema lacks field ids and varies by writer.
pub async fn open_parquet(
    files: &TableFileReader,
    location: &Location,
) -> Result<ParquetRecordBatchStreamBuilder<ParquetFile>> {
    let mut file =
        ParquetFile { files: files.clone(), location: location.clone(), bytes: files.head(location).await?.bytes };
    let to_error = |error| Error::failed(error).context(format!("cannot read {location}"));
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut metadata = ArrowReaderMetadata::load_async(&mut file, options.clone()).await.map_err(to_error)?;
    let is_int96: Vec<bool> =
        metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == PhysicalType::INT96).collect();
    if is_int96.contains(&true) {
        let mut is_int96 = is_int96.into_iter();
        let fields: Vec<_> = metadata.schema().fields().iter().map(|field| widen_int96(field, &mut is_int96)).collect();
        let options = options.with_schema(Arc::new(Schema::new(fields)));
        metadata = ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(to_error)?;
    }
    Ok(ParquetRecordBatchStreamBuilder::new_with_metadata(file, metadata))
}

pub async fn read_batches(
    files: &TableFileReader,
    location: &Location,
    batch_size: usize,
) -> Result<BoxStream<'static, Result<StructArray>>> {
    let context = format!("cannot read {location}");
    let batches = open_parquet(files, location).await?.with_batch_size(batch_size).build();
    let batches = batches.map_err(|error| Error::failed(error).context(&context))?;
    // The decoder may panic on damaged pages.
    let batches = AssertUnwindSafe(batches).catch_unwind().map(move |batch| match batch {
        Ok(Ok(batch)) if batch.num_columns() == 0 => Ok(StructArray::new_empty_fields(batch.num_rows(), None)),
        Ok(Ok(batch)) => Ok(StructArray::from(batch)),
        Ok(Err(error)) => Err(Error::failed(error).context(&context)),
        Err(_) => Err(Error::failed("a page is damaged").context(&context)),
    });
    Ok(batches.boxed())
}

/// Reads INT96 as microseconds: the default of nanoseconds overflows after the year 2262.
fn widen_int96(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(children) => {
            DataType::Struct(children.iter().map(|child| widen_int96(child, is_int96)).collect())
        }
        DataType::List(element) => DataType::List(widen_int96(element, is_int96)),
        DataType::Map(entries, is_sorted) => DataType::Map(widen_int96(entries, is_int96), *is_sorted),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Decodes every page of a Parquet file. `false` for any other kind of file.
pub async fn verify_parquet_file(storage: &Storage, file: &FileInfo) -> Result<bool> {
    if !file.location.file_name().ends_with(".parquet") {
        return Ok(false);
    }
    let batches = read_batches(&storage.to_file_reader(), &file.location, BATCH_ROWS).await?;
    // A separate task, so that several files are decoded in parallel.
    tokio::spawn(batches.try_for_each(async |_| Ok(()))).await?.map(|()| true)
}
