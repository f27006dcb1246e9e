//! Projects a Parquet file's columns onto a table's schema, and formats the values as text.
//!
//! Schemas and name mappings are in Iceberg's JSON form, which Delta's are converted to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray, StructArray};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType, Field};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet_variant_compute::{VariantArray, unshred_variant};
use parquet_variant_json::VariantToJson;
use serde_json::Value;

use super::iceberg::{get_fields, get_items};
use super::partition::{Scalar, parse_signed};
use crate::domain::{Error, Result};

/// One column's values; `None` is null.
type Cells = Vec<Option<String>>;

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::failed(error)
    }
}

/// How a file's columns are matched to the schema's fields.
#[derive(Clone, Copy, PartialEq)]
pub enum ColumnMatching {
    /// A column without a field id is resolved through the name mapping.
    ByFieldId,
    /// By the name mapping alone, ignoring case.
    ByName,
}

/// Resolves a table's fields in one file.
pub struct Projection {
    matching: ColumnMatching,
    /// `Null` maps each field to its own name.
    name_mapping: Value,
    /// The file's identity partition values, by field id.
    identity_values: HashMap<i64, Option<Scalar>>,
}

impl Projection {
    pub fn new(matching: ColumnMatching, name_mapping: Value, identity_values: HashMap<i64, Option<Scalar>>) -> Self {
        Self { matching, name_mapping, identity_values }
    }

    pub fn format_fields(&self, schema: &Value, batch: &StructArray) -> Result<Vec<Cells>> {
        get_fields(schema).iter().map(|field| self.format_path(&[field], batch)).collect()
    }

    /// Formats the last field of `path`, which leads through structs from a top-level field.
    pub fn format_path(&self, path: &[&Value], batch: &StructArray) -> Result<Cells> {
        match path {
            [field] if let Some(column) = self.find_column_by_position(field, batch) => {
                self.format_column(&field["type"], column, &Value::Null)
            }
            // DuckDB's equality delete files have a nested field as a top-level column.
            [_, .., leaf]
                if let Some(index) =
                    batch.fields().iter().position(|column| get_field_id(column) == leaf["id"].as_i64()) =>
            {
                self.format_column(&leaf["type"], batch.column(index), &Value::Null)
            }
            _ => self.format_field(path, batch, &self.name_mapping),
        }
    }

    /// Without field ids and a name mapping, Java numbers a file's top-level columns from 1.
    fn find_column_by_position<'b>(&self, field: &Value, batch: &'b StructArray) -> Option<&'b ArrayRef> {
        let has_ids = batch.fields().iter().any(|column| get_field_id(column).is_some());
        if has_ids
            || !self.name_mapping.is_null()
            || batch.column_by_name(field["name"].as_str()?).is_some()
            || self.identity_values.contains_key(&field["id"].as_i64()?)
        {
            return None;
        }
        batch.columns().get((field["id"].as_u64()? as usize).checked_sub(1)?)
    }

    /// `path` begins at a child of `parent`, and `mapping` belongs to those children.
    fn format_field(&self, path: &[&Value], parent: &StructArray, mapping: &Value) -> Result<Cells> {
        let field = path[0];
        let leaf = path[path.len() - 1];
        let mapped = get_items(mapping).iter().find(|mapped| mapped["field-id"] == field["id"]).unwrap_or(&Value::Null);
        let cells = match self.find_column(field, parent, mapped) {
            None => vec![self.format_absent_field(leaf)?; parent.len()],
            Some(column) if path.len() == 1 => self.format_column(&field["type"], column, &mapped["fields"])?,
            Some(column) => {
                self.format_field(&path[1..], expect_type(column.as_struct_opt(), "struct")?, &mapped["fields"])?
            }
        };
        Ok(apply_nulls(cells, parent))
    }

    fn find_column<'b>(&self, field: &Value, parent: &'b StructArray, mapped: &Value) -> Option<&'b ArrayRef> {
        let index = parent.fields().iter().position(|column| match get_field_id(column) {
            _ if self.matching == ColumnMatching::ByName => get_items(&mapped["names"])
                .iter()
                .filter_map(Value::as_str)
                .any(|name| name.eq_ignore_ascii_case(column.name())),
            Some(id) => field["id"] == id,
            None if self.name_mapping.is_null() => field["name"] == **column.name(),
            None => get_items(&mapped["names"]).iter().any(|name| name == column.name()),
        });
        index.map(|index| parent.column(index))
    }

    /// A field that the file lacks has the file's partition value, or else its initial default.
    fn format_absent_field(&self, field: &Value) -> Result<Option<String>> {
        let kind = &field["type"];
        let default = &field["initial-default"];
        let array: ArrayRef = match field["id"].as_i64().and_then(|id| self.identity_values.get(&id)) {
            Some(None) => return Ok(None),
            Some(Some(value)) => build_partition_array(kind, value)?,
            None if default.is_null() => return Ok(None),
            None if kind["type"] == "struct" => {
                let cells =
                    get_fields(kind).iter().map(|field| self.format_absent_field(field)).collect::<Result<Vec<_>>>()?;
                return Ok(Some(join_struct(kind, cells.iter())));
            }
            None => {
                let text = default.as_str().map_or_else(|| default.to_string(), str::to_owned);
                // JSON has binary values and UUIDs in their display form already.
                match to_arrow_type(kind) {
                    None => return Ok(Some(text)),
                    Some(DataType::LargeBinary | DataType::FixedSizeBinary(_)) => return Ok(Some(text.to_lowercase())),
                    Some(_) => Arc::new(StringArray::from(vec![text])),
                }
            }
        };
        Ok(format_primitive(kind, &array)?.remove(0))
    }

    fn format_column(&self, kind: &Value, column: &ArrayRef, mapping: &Value) -> Result<Cells> {
        let format_child = |name: &str, child: &ArrayRef| {
            let mapped = get_items(mapping).iter().find(|mapped| mapped["field-id"] == kind[format!("{name}-id")]);
            self.format_column(&kind[name], child, mapped.map_or(&Value::Null, |mapped| &mapped["fields"]))
        };
        let cells = match kind["type"].as_str() {
            Some("struct") => {
                let parent = expect_type(column.as_struct_opt(), "struct")?;
                let children = get_fields(kind).iter().map(|field| self.format_field(&[field], parent, mapping));
                let children = children.collect::<Result<Vec<_>>>()?;
                (0..column.len()).map(|row| Some(join_struct(kind, children.iter().map(|cells| &cells[row])))).collect()
            }
            Some("list") => {
                let list = expect_type(column.as_list_opt::<i32>(), "list")?;
                let elements = format_child("element", list.values())?;
                join_ranges(list.value_offsets(), ['[', ']'], |index| format_cell(&elements[index]).into())
            }
            Some("map") => {
                let map = expect_type(column.as_map_opt(), "map")?;
                let keys = format_child("key", map.keys())?;
                let values = format_child("value", map.values())?;
                let format_entry =
                    |index: usize| format!("{}: {}", format_cell(&keys[index]), format_cell(&values[index]));
                join_ranges(map.value_offsets(), ['{', '}'], format_entry)
            }
            _ if kind == "variant" => {
                let variants = unshred_variant(&VariantArray::try_new(column)?)?;
                let to_json = |row| variants.is_valid(row).then(|| variants.value(row).to_json_string()).transpose();
                (0..variants.len()).map(to_json).collect::<Result<_, _>>()?
            }
            _ => format_primitive(kind, column)?,
        };
        Ok(apply_nulls(cells, column))
    }
}

fn get_field_id(column: &Field) -> Option<i64> {
    column.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn expect_type<T>(array: Option<T>, kind: &str) -> Result<T> {
    array.ok_or_else(|| Error::failed(format!("a data file has another type where the schema has a {kind}")))
}

/// `None` for a type that the `iceberg` crate does not know, such as geometry.
fn to_arrow_type(kind: &Value) -> Option<DataType> {
    let kind = serde_json::from_value(kind.clone()).ok().filter(|_| kind.is_string())?;
    iceberg::arrow::type_to_arrow_type(&kind).ok()
}

fn build_partition_array(kind: &Value, value: &Scalar) -> Result<ArrayRef> {
    Ok(match (to_arrow_type(kind), value) {
        (Some(DataType::Float32 | DataType::Float64), Scalar::Number(bits)) => {
            Arc::new(Float64Array::from(vec![f64::from_bits(*bits as u64)]))
        }
        (Some(DataType::Decimal128(precision, scale)), Scalar::Bytes(bytes)) => {
            let unscaled = Decimal128Array::from(vec![parse_signed(bytes.iter().copied())]);
            Arc::new(unscaled.with_precision_and_scale(precision, scale)?)
        }
        (_, Scalar::Number(number)) => Arc::new(Int64Array::from(vec![*number as i64])),
        (_, Scalar::Bytes(bytes)) => Arc::new(BinaryArray::from_vec(vec![bytes])),
    })
}

/// Casts to the schema's type first, so that a promoted column has one text for one value in every file.
fn format_primitive(kind: &Value, column: &ArrayRef) -> Result<Cells> {
    let column = to_arrow_type(kind).map_or(Ok(column.clone()), |data_type| cast(column, &data_type))?;
    let formatter = ArrayFormatter::try_new(&column, &FormatOptions::new().with_display_error(true))?;
    let format_value = |row: usize| {
        let text = formatter.value(row).to_string();
        let uuid = (kind == "uuid").then(|| uuid::Uuid::parse_str(&text).ok()).flatten();
        Some(uuid.map_or(text, |uuid| uuid.to_string()))
    };
    Ok(apply_nulls((0..column.len()).map(format_value).collect(), &column))
}

fn apply_nulls(cells: Cells, array: &dyn Array) -> Cells {
    let Some(nulls) = array.logical_nulls() else { return cells };
    cells.into_iter().zip(&nulls).map(|(cell, is_valid)| cell.filter(|_| is_valid)).collect()
}

fn format_cell(cell: &Option<String>) -> &str {
    cell.as_deref().unwrap_or("null")
}

fn join_struct<'a>(kind: &Value, cells: impl Iterator<Item = &'a Option<String>>) -> String {
    let names = get_fields(kind).iter().map(|field| field["name"].as_str().unwrap_or_default());
    let members: Vec<String> = names.zip(cells).map(|(name, cell)| format!("{name}: {}", format_cell(cell))).collect();
    format!("{{{}}}", members.join(", "))
}

fn join_ranges(offsets: &[i32], [open, close]: [char; 2], format_item: impl Fn(usize) -> String) -> Cells {
    let join_range = |&[start, end]: &[i32; 2]| {
        let items: Vec<String> = (start as usize..end as usize).map(&format_item).collect();
        Some(format!("{open}{}{close}", items.join(", ")))
    };
    offsets.array_windows().map(join_range).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Formats `path` in a file with one column, `x`, whose only value is 7.
    fn format_single_column(field_id: Option<i64>, path: &[&Value]) -> Option<String> {
        let metadata = field_id.iter().map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())).collect();
        let field = Field::new("x", DataType::Int64, true).with_metadata(metadata);
        let batch = StructArray::from(vec![(Arc::new(field), Arc::new(Int64Array::from(vec![7])) as ArrayRef)]);
        let projection = Projection::new(ColumnMatching::ByFieldId, Value::Null, HashMap::new());
        projection.format_path(path, &batch).unwrap().remove(0)
    }

    #[test]
    fn a_nested_field_is_found_as_a_top_level_column() {
        let leaf = json!({"id": 3, "name": "x", "type": "long"});
        let parent = json!({"id": 2, "name": "s", "type": {"type": "struct", "fields": [leaf]}});
        assert_eq!(format_single_column(Some(3), &[&parent, &leaf]).as_deref(), Some("7"));
        assert_eq!(format_single_column(Some(4), &[&parent, &leaf]), None);
    }

    #[test]
    fn a_renamed_column_is_found_by_position_only_without_field_ids() {
        let renamed = json!({"id": 1, "name": "y", "type": "long"});
        assert_eq!(format_single_column(None, &[&renamed]).as_deref(), Some("7"));
        assert_eq!(format_single_column(Some(2), &[&renamed]), None);
    }

    #[test]
    fn a_list_default_preserves_case() {
        let field = json!({"id": 2, "name": "y", "type": {"type": "list"}, "initial-default": ["EU"]});
        assert_eq!(format_single_column(Some(1), &[&field]).as_deref(), Some(r#"["EU"]"#));
    }
}
