//! Id assignment for schemas, partition specs, sort orders and view versions: an equivalent item reuses its id, and any
//! other item gets the next one.

use serde_json::{Map, Value};

use crate::domain::{Error, Result};

/// In an update, the id of what the same commit added last.
pub const LAST_ADDED: i64 = -1;

/// Describes one kind of metadata list whose items have ids.
pub struct IdList {
    item_name: &'static str,
    id_key: &'static str,
    first_id: i64,
    /// The keys that are compared to decide whether two items are equivalent.
    content_keys: &'static [&'static str],
}

pub const SCHEMAS: IdList =
    IdList { item_name: "schema", id_key: "schema-id", first_id: 0, content_keys: &["fields", "identifier-field-ids"] };
pub const SPECS: IdList =
    IdList { item_name: "partition spec", id_key: "spec-id", first_id: 0, content_keys: &["fields"] };
pub const SORT_ORDERS: IdList =
    IdList { item_name: "sort order", id_key: "order-id", first_id: 1, content_keys: &["fields"] };
pub const VIEW_VERSIONS: IdList = IdList {
    item_name: "view version",
    id_key: "version-id",
    first_id: 1,
    content_keys: &["representations", "schema-id", "summary", "default-catalog", "default-namespace"],
};

impl IdList {
    pub fn get_id(&self, item: &Value) -> Option<i64> {
        item[self.id_key].as_i64()
    }

    pub fn find<'a>(&self, list: &'a [Value], id: i64) -> Option<&'a Value> {
        list.iter().find(|item| self.get_id(item) == Some(id))
    }

    pub fn add(&self, list: &mut Vec<Value>, mut item: Value) -> Result<i64> {
        if !item[self.content_keys[0]].is_array() {
            return Err(Error::invalid(format!("a {} needs a list of {}", self.item_name, self.content_keys[0])));
        }
        let is_same = |existing: &&Value| self.content_keys.iter().all(|key| is_equivalent(&existing[key], &item[key]));
        if let Some(id) = list.iter().find(is_same).and_then(|existing| self.get_id(existing)) {
            return Ok(id);
        }
        // The spec reserves order 0 for "unsorted".
        let is_unsorted = self.id_key == SORT_ORDERS.id_key && get_fields(&item).is_empty();
        let next_id = list
            .iter()
            .filter_map(|existing| self.get_id(existing))
            .map(|id| id.saturating_add(1))
            .fold(self.first_id, i64::max);
        let id = if is_unsorted { 0 } else { next_id };
        item[self.id_key] = id.into();
        list.push(item);
        Ok(id)
    }

    /// Checks that `id` names an item, reading [`LAST_ADDED`] as `last_added`.
    pub fn resolve_id(&self, list: &[Value], id: i64, last_added: Option<i64>) -> Result<i64> {
        let resolved = if id == LAST_ADDED { last_added } else { Some(id) };
        resolved
            .filter(|id| self.find(list, *id).is_some())
            .ok_or_else(|| Error::invalid(format!("there is no {} with the id {id}", self.item_name)))
    }

    pub fn remove(&self, list: &mut Vec<Value>, ids: &[i64], current_id: i64) -> Result<()> {
        if ids.contains(&current_id) {
            return Err(Error::invalid(format!("the current {} cannot be removed", self.item_name)));
        }
        list.retain(|item| !self.get_id(item).is_some_and(|id| ids.contains(&id)));
        Ok(())
    }
}

/// JSON equality that treats an absent value, `null` and `[]` as equal, as writers do.
fn is_equivalent(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(left), Value::Object(right)) => {
            left.keys().chain(right.keys()).all(|key| is_equivalent(&a[key], &b[key]))
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| is_equivalent(a, b))
        }
        (Value::Null, Value::Array(items)) | (Value::Array(items), Value::Null) => items.is_empty(),
        _ => a == b,
    }
}

pub fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn get_fields(item: &Value) -> &[Value] {
    get_items(&item["fields"])
}

pub fn get_fields_mut(item: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    item.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}
