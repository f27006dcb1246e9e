//! Applies position deletes, deletion vectors and equality deletes, by the spec's rules for scan planning.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, StructArray};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde_json::Value;

use super::{ContentFile, read_manifest};
use crate::domain::{Digest, Error, Location, Result};
use crate::format::decode::BATCH_ROWS;
use crate::format::deletion_vector::read_deletion_vector;
use crate::format::iceberg::avro::ListedManifest;
use crate::format::iceberg::id_list::{SPECS, get_fields};
use crate::format::iceberg::metadata::TableMetadata;
use crate::format::partition::{Scalar, parse_signed};
use crate::format::projection::Projection;
use crate::storage::TableFileReader;

/// The data files that a delete file can apply to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum DeleteScope {
    DataFile(Digest),
    Partition(i64, Vec<Option<Scalar>>),
    Table,
}

/// The rows of one equality delete file, as text.
struct EqualityDeletes {
    field_ids: Vec<i64>,
    keys: HashSet<Vec<Option<String>>>,
}

/// A snapshot's delete files. Each is read once, when the first data file needs it.
pub struct DeleteIndex<'a> {
    files: &'a TableFileReader,
    table: &'a TableMetadata,
    by_scope: BTreeMap<DeleteScope, Vec<ContentFile>>,
    /// By delete file, then by data file.
    positions: HashMap<Digest, HashMap<Digest, RoaringTreemap>>,
    equalities: HashMap<Digest, Arc<EqualityDeletes>>,
}

/// The deletes of one data file. Its batches must be passed in order.
#[derive(Default)]
pub struct RowFilter {
    positions: RoaringTreemap,
    equalities: Vec<Arc<EqualityDeletes>>,
    next_position: u64,
}

impl ContentFile {
    /// Decimals become numbers, because a promotion widens their bytes.
    fn get_partition_key(&self, table: &TableMetadata) -> Vec<Option<Scalar>> {
        let is_decimal = |field: &Value| {
            let source = field["source-id"]
                .as_i64()
                .and_then(|id| table.schemas.iter().find_map(|schema| find_field_path(schema, id)));
            source.and_then(|path| path.last()?["type"].as_str()).is_some_and(|kind| kind.starts_with("decimal"))
        };
        let mut key = self.entry.get_partition_values();
        for (value, field) in
            key.iter_mut().zip(SPECS.find(&table.partition_specs, self.spec_id).map_or(&[][..], get_fields))
        {
            if let Some(Scalar::Bytes(bytes)) = value
                && is_decimal(field)
            {
                *value = Some(Scalar::Number(parse_signed(bytes.iter().copied())));
            }
        }
        key
    }
}

impl<'a> DeleteIndex<'a> {
    pub async fn load(
        files: &'a TableFileReader,
        table: &'a TableMetadata,
        manifests: &[ListedManifest],
    ) -> Result<Self> {
        let mut by_scope = BTreeMap::<_, Vec<_>>::new();
        for manifest in manifests.iter().filter(|manifest| manifest.has_deletes) {
            for file in read_manifest(files, manifest).await? {
                let scope = match file.entry.referenced_file() {
                    Some(path) => DeleteScope::DataFile(path.parse::<Location>()?.digest()),
                    None if file.entry.is_equality_delete() && table.is_unpartitioned(file.spec_id) => {
                        DeleteScope::Table
                    }
                    None => DeleteScope::Partition(file.spec_id, file.get_partition_key(table)),
                };
                by_scope.entry(scope).or_default().push(file);
            }
        }
        Ok(Self { files, table, by_scope, positions: HashMap::new(), equalities: HashMap::new() })
    }

    pub async fn build_filter(&mut self, data: &ContentFile) -> Result<RowFilter> {
        let data_digest = data.location.digest();
        let scopes = [
            DeleteScope::DataFile(data_digest),
            DeleteScope::Partition(data.spec_id, data.get_partition_key(self.table)),
            DeleteScope::Table,
        ];
        let candidates: Vec<_> = scopes.iter().filter_map(|scope| self.by_scope.get(scope)).flatten().collect();
        let mut filter = RowFilter::default();
        for delete in candidates {
            let digest = delete.location.digest();
            if delete.entry.is_equality_delete() {
                if delete.sequence_number <= data.sequence_number {
                    continue;
                }
                if !self.equalities.contains_key(&digest) {
                    let deletes = read_equality_deletes(self.files, self.table, delete).await?;
                    self.equalities.insert(digest, Arc::new(deletes));
                }
                filter.equalities.push(self.equalities[&digest].clone());
            } else if delete.sequence_number < data.sequence_number {
                continue;
            } else if delete.entry.is_deletion_vector() {
                let offset = delete.entry.get_file_key().1.unwrap_or(0) as u64;
                filter.positions |=
                    read_deletion_vector(self.files, &delete.location, offset, delete.entry.size_in_bytes()).await?;
            } else {
                if !self.positions.contains_key(&digest) {
                    self.positions.insert(digest, read_position_deletes(self.files, delete).await?);
                }
                filter.positions.extend(self.positions[&digest].get(&data_digest).into_iter().flatten());
            }
        }
        Ok(filter)
    }
}

impl RowFilter {
    /// `None` if equality deletes apply, so that the rows must be read.
    pub fn count_by_position(&self, row_count: u64) -> Option<u64> {
        let deleted_count = row_count.checked_sub(1).map_or(0, |last| self.positions.rank(last));
        self.equalities.is_empty().then_some(row_count - deleted_count)
    }

    /// The indexes of the rows in `batch` that are not deleted.
    pub fn list_live_rows(
        &mut self,
        table: &TableMetadata,
        projection: &Projection,
        batch: &StructArray,
    ) -> Result<Vec<usize>> {
        let first_position = self.next_position;
        self.next_position += batch.len() as u64;
        let mut live: Vec<usize> = (0..batch.len()).collect();
        live.retain(|index| !self.positions.contains(first_position + *index as u64));
        for group in self.equalities.chunk_by(|a, b| a.field_ids == b.field_ids) {
            let keys = format_keys(table, projection, &group[0].field_ids, batch)?;
            live.retain(|index| group.iter().all(|deletes| !deletes.keys.contains(&keys[*index])));
        }
        Ok(live)
    }
}

async fn read_equality_deletes(
    files: &TableFileReader,
    table: &TableMetadata,
    file: &ContentFile,
) -> Result<EqualityDeletes> {
    let mut deletes = EqualityDeletes { field_ids: file.entry.list_equality_ids(), keys: HashSet::new() };
    if deletes.field_ids.is_empty() {
        return Err(Error::failed(format!("the equality delete file {} has no equality_ids", file.location)));
    }
    let projection = file.build_projection(table)?;
    let mut batches = file.read_batches(files, BATCH_ROWS).await?;
    while let Some(batch) = batches.try_next().await? {
        deletes.keys.extend(format_keys(table, &projection, &deletes.field_ids, &batch)?);
    }
    Ok(deletes)
}

async fn read_position_deletes(files: &TableFileReader, file: &ContentFile) -> Result<HashMap<Digest, RoaringTreemap>> {
    let mut by_path = HashMap::<String, RoaringTreemap>::new();
    let mut batches = file.read_batches(files, BATCH_ROWS).await?;
    while let Some(batch) = batches.try_next().await? {
        let paths = batch.column_by_name("file_path").and_then(|column| column.as_string_opt::<i32>());
        let positions = batch.column_by_name("pos").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let Some((paths, positions)) = paths.zip(positions) else {
            return Err(Error::failed(format!("the position delete file {} lacks file_path or pos", file.location)));
        };
        for (path, position) in paths.iter().zip(positions).filter_map(|(path, position)| path.zip(position)) {
            by_path.entry(path.to_owned()).or_default().insert(position as u64);
        }
    }
    by_path.into_iter().map(|(path, positions)| Ok((path.parse::<Location>()?.digest(), positions))).collect()
}

/// For each row, the values of `field_ids`. The current schema may no longer have those fields.
fn format_keys(
    table: &TableMetadata,
    projection: &Projection,
    field_ids: &[i64],
    batch: &StructArray,
) -> Result<Vec<Vec<Option<String>>>> {
    let mut keys = vec![Vec::new(); batch.len()];
    for id in field_ids {
        let mut schemas = table.current_schema().into_iter().chain(table.schemas.iter().rev());
        let path = schemas.find_map(|schema| find_field_path(schema, *id));
        let path = path.ok_or_else(|| Error::failed(format!("no schema has the equality delete field {id}")))?;
        for (key, cell) in keys.iter_mut().zip(projection.format_path(&path, batch)?) {
            key.push(cell);
        }
    }
    Ok(keys)
}

/// The struct fields from the schema's root down to the field `id`.
fn find_field_path(parent: &Value, id: i64) -> Option<Vec<&Value>> {
    get_fields(parent).iter().find_map(|field| match field["id"] == id {
        true => Some(vec![field]),
        false => find_field_path(&field["type"], id).map(|path| [vec![field], path].concat()),
    })
}
