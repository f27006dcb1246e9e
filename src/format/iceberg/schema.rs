//! Operations on schemas in JSON form, which also supports column types that the `iceberg` crate does not.

use std::collections::HashMap;

use serde_json::Value;

use super::id_list::{get_fields, get_fields_mut};
use crate::domain::{Error, Result};
use crate::format::Column;

/// The id key and the type key of each child of a list or map.
const NESTED_KEYS: [(&str, &str); 3] = [("element-id", "element"), ("key-id", "key"), ("value-id", "value")];

pub fn list_columns(schema: &Value) -> Vec<Column> {
    let column = |field: &Value| Column {
        name: to_text(&field["name"]),
        kind: format_type(&field["type"]),
        required: field["required"] == true,
    };
    get_fields(schema).iter().map(column).collect()
}

pub fn to_text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn format_type(kind: &Value) -> String {
    match kind["type"].as_str() {
        Some("list") => format!("list<{}>", format_type(&kind["element"])),
        Some("map") => format!("map<{}, {}>", format_type(&kind["key"]), format_type(&kind["value"])),
        Some(_) => {
            let members: Vec<String> =
                list_columns(kind).iter().map(|column| format!("{}: {}", column.name, column.kind)).collect();
            format!("struct<{}>", members.join(", "))
        }
        None => to_text(kind),
    }
}

/// A field at any depth.
pub struct Field<'a> {
    pub path: String,
    pub kind: &'a Value,
}

/// A column that `new_schema` requires and that rows written with `old_schema` may lack.
pub fn find_newly_required_column(old_schema: &Value, new_schema: &Value) -> Option<String> {
    let in_fields = get_fields(new_schema).iter().find_map(|field| {
        let old = get_fields(old_schema).iter().find(|old| old["id"] == field["id"]);
        let has_value = old.map_or(!field["initial-default"].is_null(), |old| old["required"] == true);
        match field["required"] == true && !has_value {
            true => Some(to_text(&field["name"])),
            false => find_newly_required_column(&old?["type"], &field["type"]),
        }
    });
    let mut nested = NESTED_KEYS.iter().filter(|(_, name)| new_schema[name].is_object());
    in_fields.or_else(|| nested.find_map(|(_, name)| find_newly_required_column(&old_schema[name], &new_schema[name])))
}

/// Whether the schema `reader` can read every column of rows written with the schema `writer`.
pub fn can_read(reader: &Value, writer: &Value) -> bool {
    let (Ok(reader_fields), Ok(writer_fields)) = (index_fields(reader), index_fields(writer)) else { return false };
    let is_readable = |(id, written): (&i64, &Field)| {
        reader_fields.get(id).is_some_and(|read| match (written.kind.as_str(), read.kind.as_str()) {
            (Some(from), Some(to)) => can_promote(from, to),
            _ => written.kind["type"] == read.kind["type"],
        })
    };
    writer_fields.iter().all(is_readable) && find_newly_required_column(writer, reader).is_none()
}

/// The spec's type promotions. A replace keeps a column's id whatever its new type is.
fn can_promote(from: &str, to: &str) -> bool {
    let parse_decimal = |kind: &str| {
        let (precision, scale) = kind.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
        precision.trim().parse::<u8>().ok().zip(scale.trim().parse::<i8>().ok())
    };
    match parse_decimal(from).zip(parse_decimal(to)) {
        Some((from, to)) => from.0 <= to.0 && from.1 == to.1,
        None => {
            from == to
                || matches!(
                    (from, to),
                    ("int", "long") | ("float", "double") | ("date", "timestamp" | "timestamp_ns") | ("unknown", _)
                )
        }
    }
}

/// Every field by its id. Fails if the schema is malformed.
pub fn index_fields(schema: &Value) -> Result<HashMap<i64, Field<'_>>> {
    let mut fields_by_id = HashMap::new();
    collect_fields(schema, "", &mut fields_by_id)?;
    Ok(fields_by_id)
}

fn collect_fields<'a>(kind: &'a Value, prefix: &str, fields_by_id: &mut HashMap<i64, Field<'a>>) -> Result<()> {
    let members = get_fields(kind).iter().map(|field| (field["id"].as_i64(), field["name"].as_str(), &field["type"]));
    let nested = NESTED_KEYS
        .iter()
        .filter(|(_, name)| !kind[name].is_null())
        .map(|(id, name)| (kind[id].as_i64(), Some(*name), &kind[name]));
    for member in members.chain(nested) {
        let (Some(id), Some(name), kind @ (Value::String(_) | Value::Object(_))) = member else {
            return Err(Error::invalid("each field of a schema needs an id, a name and a type"));
        };
        let path = format!("{prefix}{name}");
        collect_fields(kind, &format!("{path}."), fields_by_id)?;
        if fields_by_id.insert(id, Field { path, kind }).is_some() {
            return Err(Error::invalid(format!("the schema uses the field id {id} twice")));
        }
    }
    Ok(())
}

/// Assigns field ids from 1 in Java's order, and records each old id's replacement in `new_ids`.
pub fn reassign_field_ids(kind: &mut Value, new_ids: &mut HashMap<i64, i64>) {
    let mut assign = |id: Option<&mut Value>| {
        if let Some(id) = id {
            let new = new_ids.len() as i64 + 1;
            new_ids.insert(id.as_i64().unwrap_or_default(), new);
            *id = new.into();
        }
    };
    get_fields_mut(kind).for_each(|field| assign(field.get_mut("id")));
    NESTED_KEYS.iter().for_each(|(id, _)| assign(kind.get_mut(id)));
    for inner in get_fields_mut(kind).filter_map(|field| field.get_mut("type")) {
        reassign_field_ids(inner, new_ids);
    }
    for (_, name) in NESTED_KEYS {
        if let Some(inner) = kind.get_mut(name) {
            reassign_field_ids(inner, new_ids);
        }
    }
}

/// `day(ts)`, or just `region` for an identity partition.
pub fn format_partition_fields(spec: &Value, schema: &Value) -> Vec<String> {
    let fields_by_id = index_fields(schema).unwrap_or_default();
    let format_field = |field: &Value| {
        let source = field["source-id"]
            .as_i64()
            .and_then(|id| fields_by_id.get(&id))
            .map_or_else(|| to_text(&field["name"]), |source| source.path.clone());
        match field["transform"].as_str()? {
            "void" => None,
            "identity" => Some(source),
            transform => Some(format!("{transform}({source})")),
        }
    };
    get_fields(spec).iter().filter_map(format_field).collect()
}
