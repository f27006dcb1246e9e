//! Reads and counts the rows of a table's current snapshot, with deletes applied.
//!
//! The `iceberg` crate's reader rejects variant columns, nested defaults, and partition fields whose source column
//! was dropped. This one produces only text, which keeps it small.

mod deletes;
use arrow_array::StructArray;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use self::deletes::DeleteIndex;
use super::avro::ListedManifest;
use super::container::Container;
use super::id_list::{SPECS, get_fields};
use super::manifest::ManifestEntry;
use super::metadata::TableMetadata;
use super::{reachability, schema};
use crate::domain::{Error, Location, Result};
use crate::format::decode::{BATCH_ROWS, read_batches};
use crate::format::projection::{ColumnMatching, Projection};
use crate::format::{ReachabilityOptions, Rows};
use crate::storage::TableFileReader;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// A live data or delete file of the snapshot.
struct ContentFile {
    entry: ManifestEntry,
    location: Location,
    spec_id: i64,
    sequence_number: i64,
}

impl ContentFile {
    async fn read_batches(
        &self,
        files: &TableFileReader,
        batch_size: usize,
    ) -> Result<BoxStream<'static, Result<StructArray>>> {
        match self.entry.get_file_format().as_str() {
            "PARQUET" => read_batches(files, &self.location, batch_size).await,
            other => {
                let name = if other == "AVRO" { "Avro" } else { other };
                Err(Error::failed(format!(
                    "{} is in the {name} format, and lakebin reads rows only from Parquet",
                    self.location
                )))
            }
        }
    }

    fn build_projection(&self, table: &TableMetadata) -> Result<Projection> {
        let name_mapping = table.properties.get(NAME_MAPPING).map(|json| serde_json::from_str(json)).transpose();
        let name_mapping =
            name_mapping.map_err(|error| Error::failed(error).context(format!("{NAME_MAPPING} is malformed")))?;
        let spec = SPECS.find(&table.partition_specs, self.spec_id).map_or(&[][..], get_fields);
        let identities =
            spec.iter().zip(self.entry.get_partition_values()).filter(|(field, _)| field["transform"] == "identity");
        let values = identities.filter_map(|(field, value)| Some((field["source-id"].as_i64()?, value))).collect();
        Ok(Projection::new(ColumnMatching::ByFieldId, name_mapping.unwrap_or_default(), values))
    }
}

/// Snapshot summaries can be wrong, so the count comes from the manifests.
pub async fn count_rows(files: &TableFileReader, table: &TableMetadata) -> Result<u64> {
    let manifests = list_manifests(files, table).await?;
    if manifests.iter().any(|manifest| manifest.has_deletes) {
        return count_undeleted_rows(files, table, &manifests).await;
    }
    let options = ReachabilityOptions { with_stats: true, ..ReachabilityOptions::current() };
    let mut batches = reachability::list_reachable_files(files, table, &options);
    let mut row_count = 0_u64;
    while let Some(batch) = batches.try_next().await? {
        row_count = batch.stats.iter().fold(row_count, |sum, record| sum.saturating_add(record.row_count));
    }
    Ok(row_count)
}

pub async fn sample_rows(files: &TableFileReader, table: &TableMetadata, limit: usize) -> Result<Rows> {
    let schema = table.current_schema().ok_or_else(|| Error::failed("the table has no current schema"))?;
    let columns = schema::list_columns(schema).into_iter().map(|column| column.name).collect();
    let mut sample = Rows { columns, rows: Vec::new() };
    let manifests = list_manifests(files, table).await?;
    let mut deletes = DeleteIndex::load(files, table, &manifests).await?;
    for manifest in manifests.iter().filter(|manifest| !manifest.has_deletes) {
        for file in read_manifest(files, manifest).await? {
            let mut filter = deletes.build_filter(&file).await?;
            let projection = file.build_projection(table)?;
            let mut batches = file.read_batches(files, limit.max(1)).await?;
            while let Some(batch) = batches.try_next().await? {
                let columns =
                    projection.format_fields(schema, &batch).map_err(|error| error.context(&file.location))?;
                for index in filter.list_live_rows(table, &projection, &batch)? {
                    if sample.rows.len() < limit {
                        sample.push_row(columns.iter().map(|column| column[index].as_deref()));
                    }
                }
                if sample.rows.len() == limit {
                    return Ok(sample);
                }
            }
        }
    }
    Ok(sample)
}

/// Opens only the data files that equality deletes apply to.
async fn count_undeleted_rows(
    files: &TableFileReader,
    table: &TableMetadata,
    manifests: &[ListedManifest],
) -> Result<u64> {
    let mut deletes = DeleteIndex::load(files, table, manifests).await?;
    let mut row_count = 0_u64;
    for manifest in manifests.iter().filter(|manifest| !manifest.has_deletes) {
        for file in read_manifest(files, manifest).await? {
            let mut filter = deletes.build_filter(&file).await?;
            if let Some(live_count) = filter.count_by_position(file.entry.row_count()) {
                row_count = row_count.saturating_add(live_count);
                continue;
            }
            let projection = file.build_projection(table)?;
            let mut batches = file.read_batches(files, BATCH_ROWS).await?;
            while let Some(batch) = batches.try_next().await? {
                row_count += filter.list_live_rows(table, &projection, &batch)?.len() as u64;
            }
        }
    }
    Ok(row_count)
}

async fn list_manifests(files: &TableFileReader, table: &TableMetadata) -> Result<Vec<ListedManifest>> {
    match (table.current_snapshot_id, table.current_snapshot()) {
        (None, _) => Ok(Vec::new()),
        (Some(id), None) => Err(Error::failed(format!("the metadata lacks its current snapshot {id}"))),
        (_, Some(snapshot)) => {
            reachability::read_manifest_list(files, snapshot, &ReachabilityOptions::default()).await.1
        }
    }
}

async fn read_manifest(files: &TableFileReader, manifest: &ListedManifest) -> Result<Vec<ContentFile>> {
    let ListedManifest { entry_count: expected_count, spec_id, sequence_number, .. } = *manifest;
    let decode = move |bytes: &[u8]| {
        let entries: Vec<ManifestEntry> =
            Container::open(bytes)?.read_records()?.map(|record| record.map(ManifestEntry)).collect::<Result<_>>()?;
        if entries.len() < expected_count {
            return Err(Error::failed("it has fewer entries than its list promises"));
        }
        let to_file = |entry: ManifestEntry| {
            let sequence_number = entry.get_long(&["sequence_number"]).unwrap_or(sequence_number);
            Ok(ContentFile { location: entry.path().parse()?, entry, spec_id, sequence_number })
        };
        entries.into_iter().filter(ManifestEntry::is_live).map(to_file).collect()
    };
    reachability::read_and_decode(files, &manifest.location, decode).await
}
