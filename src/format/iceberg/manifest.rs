//! Manifests as generic Avro records under their own schema, so that rewriting one loses no field.

use apache_avro::types::Value as Avro;
use iceberg::spec::{ManifestContentType, ManifestFile};
use serde_json::{Value, json};

use super::container::{Container, Header};
use crate::domain::{Error, Location, Result};
use crate::format::partition::Scalar;

pub const EXISTING: i32 = 0;
pub const ADDED: i32 = 1;
pub const DELETED: i32 = 2;
const EQUALITY_DELETES: i64 = 2;

/// A manifest's live entries. Inherited snapshot ids, sequence numbers and row ids are set explicitly.
#[derive(Clone)]
pub struct Manifest {
    pub listed: ManifestFile,
    header: Header,
    pub entries: Vec<ManifestEntry>,
}

/// A `manifest_entry` record, including fields that lakebin does not interpret.
#[derive(Clone)]
pub struct ManifestEntry(pub Avro);

impl Manifest {
    pub fn parse(bytes: &[u8], listed: ManifestFile, format_version: u8) -> Result<Self> {
        let container = Container::open(bytes)?;
        let records = container.read_records()?.collect::<Result<Vec<_>>>()?;
        let mut header = container.header;
        let expected_count = [listed.added_files_count, listed.existing_files_count, listed.deleted_files_count]
            .into_iter()
            .flatten()
            .sum::<u32>();
        if records.len() < expected_count as usize {
            return Err(Error::failed("it has fewer entries than its list promises"));
        }

        // A manifest written before a format upgrade lacks fields that must now be explicit.
        let has_row_ids = format_version > 2 && listed.content == ManifestContentType::Data;
        let mut entries: Vec<ManifestEntry> =
            records.into_iter().map(ManifestEntry).filter(ManifestEntry::is_live).collect();
        let mut fill = |path: &[&str], id: i32, inherited: &mut dyn FnMut(&ManifestEntry) -> Option<i64>| {
            let null_first = add_optional_long(&mut header.schema, path, id);
            for entry in &mut entries {
                let value = entry.get_long(path).or_else(|| inherited(entry));
                entry.set_long(path, value, null_first);
            }
        };
        fill(&["snapshot_id"], 1, &mut |_| Some(listed.added_snapshot_id));
        if format_version > 1 {
            let inherits = |entry: &ManifestEntry| {
                listed.sequence_number == 0 || entry.get_long(&["status"]) == Some(ADDED.into())
            };
            fill(&["sequence_number"], 3, &mut |_| Some(listed.sequence_number));
            fill(&["file_sequence_number"], 4, &mut |entry| inherits(entry).then_some(listed.sequence_number));
        }
        if has_row_ids {
            let mut next_row_id = listed.first_row_id.map(|id| id as i64);
            fill(&["data_file", "first_row_id"], 142, &mut |entry| {
                next_row_id
                    .as_mut()
                    .map(|next_row_id| std::mem::replace(next_row_id, *next_row_id + entry.row_count() as i64))
            });
        }
        Ok(Self { listed, header, entries })
    }

    /// Encodes `entries`, each with its status, under this manifest's header. Returns the bytes and the manifest list
    /// entry for the snapshot `(snapshot_id, sequence)`.
    pub fn write(
        &self,
        entries: Vec<(i32, ManifestEntry)>,
        location: &Location,
        (snapshot_id, sequence): (i64, i64),
    ) -> Result<(Vec<u8>, ManifestFile)> {
        let mut records = Vec::new();
        let mut file_counts = [0; 3];
        let mut row_counts = [0; 3];
        let mut min_sequence_number = sequence;
        let null_first = self.header.schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|field| field["name"] == "snapshot_id")
            .and_then(is_null_first);
        for (status, mut entry) in entries {
            *entry.get_or_insert_field(&["status"]) = Avro::Int(status);
            if status != EXISTING {
                entry.set_long(&["snapshot_id"], Some(snapshot_id), null_first);
            }
            if status != DELETED {
                min_sequence_number = min_sequence_number.min(entry.sequence_number());
            }
            file_counts[status as usize] += 1;
            row_counts[status as usize] += entry.row_count();
            records.push(Ok(entry.0));
        }
        let bytes = self.header.write(records)?;
        // The old partition summaries still bound the entries that remain.
        let mut listed = ManifestFile {
            manifest_path: location.to_string(),
            manifest_length: bytes.len() as i64,
            added_snapshot_id: snapshot_id,
            first_row_id: None,
            ..self.listed.clone()
        };
        (listed.sequence_number, listed.min_sequence_number) = (sequence, min_sequence_number);
        [listed.existing_files_count, listed.added_files_count, listed.deleted_files_count] = file_counts.map(Some);
        [listed.existing_rows_count, listed.added_rows_count, listed.deleted_rows_count] = row_counts.map(Some);
        Ok((bytes, listed))
    }

    pub fn has_data(&self) -> bool {
        self.listed.content == ManifestContentType::Data
    }
}

impl ManifestEntry {
    fn get_field(&self, path: &[&str]) -> Option<&Avro> {
        path.iter().try_fold(&self.0, |record, name| get_record_field(record, name))
    }

    fn get_or_insert_field(&mut self, path: &[&str]) -> &mut Avro {
        path.iter().fold(&mut self.0, |record, name| {
            let Avro::Record(fields) = record else { return record };
            let index = fields.iter().position(|(field_name, _)| field_name == name).unwrap_or(fields.len());
            fields.extend((index == fields.len()).then(|| ((*name).to_owned(), Avro::Null)));
            &mut fields[index].1
        })
    }

    /// `null_first` is `None` for a field that is not optional.
    fn set_long(&mut self, path: &[&str], value: Option<i64>, null_first: Option<bool>) {
        let avro_value = value.map_or(Avro::Null, Avro::Long);
        *self.get_or_insert_field(path) = null_first.map_or(avro_value.clone(), |null_first| {
            Avro::Union(u32::from(null_first == value.is_some()), Box::new(avro_value))
        });
    }

    pub fn is_live(&self) -> bool {
        self.get_long(&["status"]) != Some(DELETED.into())
    }

    /// In upper case: `PARQUET`, `ORC`, `AVRO` or `PUFFIN`.
    pub fn get_file_format(&self) -> String {
        self.get_text("file_format").unwrap_or_default().to_uppercase()
    }

    pub fn is_deletion_vector(&self) -> bool {
        self.get_file_format() == "PUFFIN"
    }

    pub fn list_equality_ids(&self) -> Vec<i64> {
        let Some(Avro::Array(ids)) = self.get_field(&["data_file", "equality_ids"]) else { return Vec::new() };
        ids.iter()
            .filter_map(|id| if let Scalar::Number(id) = to_scalar(id)? { Some(id as i64) } else { None })
            .collect()
    }

    pub fn get_long(&self, path: &[&str]) -> Option<i64> {
        if let Some(Scalar::Number(number)) = to_scalar(self.get_field(path)?) { Some(number as i64) } else { None }
    }

    fn get_text(&self, name: &str) -> Option<&str> {
        if let Some(Avro::String(text)) = self.get_field(&["data_file", name]) { Some(text) } else { None }
    }

    pub fn path(&self) -> &str {
        self.get_text("file_path").unwrap_or_default()
    }

    /// The path and content offset. The path alone is not unique, because deletion vectors share files.
    pub fn get_file_key(&self) -> (String, Option<i64>) {
        (self.path().to_owned(), self.get_long(&["data_file", "content_offset"]))
    }

    pub fn referenced_file(&self) -> Option<&str> {
        self.get_text("referenced_data_file")
    }

    pub fn row_count(&self) -> u64 {
        self.get_long(&["data_file", "record_count"]).unwrap_or(0) as u64
    }

    pub fn size_in_bytes(&self) -> u64 {
        self.get_long(&["data_file", "content_size_in_bytes"])
            .or(self.get_long(&["data_file", "file_size_in_bytes"]))
            .unwrap_or(0) as u64
    }

    pub fn sequence_number(&self) -> i64 {
        self.get_long(&["sequence_number"]).unwrap_or(0)
    }

    pub fn is_equality_delete(&self) -> bool {
        self.get_long(&["data_file", "content"]) == Some(EQUALITY_DELETES)
    }

    /// In the order of the spec's fields.
    pub fn get_partition_values(&self) -> Vec<Option<Scalar>> {
        let Some(Avro::Record(values)) = self.get_field(&["data_file", "partition"]) else { return Vec::new() };
        values.iter().map(|(_, value)| to_scalar(value)).collect()
    }

    /// The value for `column` in the statistics `map`, such as `lower_bounds`.
    pub fn get_statistic(&self, map: &str, column: i64) -> Option<Scalar> {
        let Some(Avro::Array(pairs)) = self.get_field(&["data_file", map]) else { return None };
        to_scalar(get_record_field(
            pairs.iter().find(|pair| {
                get_record_field(pair, "key").and_then(to_scalar) == Some(Scalar::Number(column.into()))
            })?,
            "value",
        )?)
    }
}

pub fn get_record_field_mut<'a>(record: &'a mut Avro, name: &str) -> Option<&'a mut Avro> {
    let Avro::Record(fields) = record else { return None };
    fields
        .iter_mut()
        .find(|(field_name, _)| field_name == name)
        .map(|(_, value)| if let Avro::Union(_, inner) = value { inner } else { value })
}

pub fn get_record_field<'a>(record: &'a Avro, name: &str) -> Option<&'a Avro> {
    let Avro::Record(fields) = record else { return None };
    fields
        .iter()
        .find(|(field_name, _)| field_name == name)
        .map(|(_, value)| if let Avro::Union(_, inner) = value { inner } else { value })
}

fn to_scalar(value: &Avro) -> Option<Scalar> {
    Some(match value {
        Avro::Union(_, inner) => return to_scalar(inner),
        Avro::Boolean(value) => Scalar::Number((*value).into()),
        Avro::Int(value) => Scalar::Number((*value).into()),
        Avro::Long(value) => Scalar::Number((*value).into()),
        Avro::Float(value) => Scalar::Number(f64::from(*value).to_bits().into()),
        Avro::Double(value) => Scalar::Number(value.to_bits().into()),
        Avro::String(text) => Scalar::Bytes(text.clone().into()),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => Scalar::Bytes(bytes.clone()),
        _ => return None,
    })
}

/// Adds the field at `path` to `schema` if absent. Returns whether null is the first branch of its union, or `None` if
/// it is required.
fn add_optional_long(schema: &mut Value, path: &[&str], id: i32) -> Option<bool> {
    let fields = schema.get_mut("fields")?.as_array_mut()?;
    match (fields.iter_mut().find(|field| field["name"] == path[0]), &path[1..]) {
        (Some(field), []) => is_null_first(field),
        (Some(field), rest) => add_optional_long(&mut field["type"], rest, id),
        (None, _) => {
            fields.push(json!({"name": path[0], "type": ["null", "long"], "default": null, "field-id": id}));
            Some(true)
        }
    }
}

fn is_null_first(field: &Value) -> Option<bool> {
    field["type"].as_array().map(|branches| branches.first().is_some_and(|first| first == "null"))
}
