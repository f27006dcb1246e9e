//! Builds the initial metadata of a table or a view.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::id_list::{LAST_ADDED, get_fields_mut};
use super::metadata::{NO_PARTITION_ID, TableMetadata, nullable};
use super::view::ViewMetadata;
use super::{MetadataFile, Update, schema};
use crate::domain::{Error, Location, Properties, Result, Time};

const DEFAULT_FORMAT: u8 = 2;

/// The body of a REST create-table request.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewTable {
    #[serde(skip)]
    pub uuid: Option<uuid::Uuid>,
    pub location: Option<String>,
    pub schema: Value,
    pub partition_spec: Option<Value>,
    pub write_order: Option<Value>,
    #[serde(default, deserialize_with = "nullable")]
    pub properties: Properties,
}

/// The body of a REST create-view request.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewView {
    pub location: Option<String>,
    pub schema: Value,
    pub view_version: Value,
    #[serde(default, deserialize_with = "nullable")]
    pub properties: Properties,
}

impl NewTable {
    /// Reassigns field ids, as clients expect of a catalog.
    pub fn into_metadata(mut self, default_location: &Location, now: Time) -> Result<MetadataFile> {
        schema::index_fields(&self.schema)?;
        let mut new_ids = HashMap::new();
        schema::reassign_field_ids(&mut self.schema, &mut new_ids);
        let remap_id = |id: &mut Value| *id = id.as_i64().and_then(|old| new_ids.get(&old)).copied().into();
        let remap_ids =
            |ids: Option<&mut Value>| ids.and_then(Value::as_array_mut).into_iter().flatten().for_each(remap_id);
        remap_ids(self.schema.get_mut("identifier-field-ids"));
        let [mut spec, mut sort_order] =
            [self.partition_spec, self.write_order].map(|value| value.unwrap_or(json!({"fields": []})));
        for field in get_fields_mut(&mut spec).chain(get_fields_mut(&mut sort_order)) {
            field.remove("field-id");
            field.get_mut("source-id").into_iter().for_each(remap_id);
            remap_ids(field.get_mut("source-ids"));
        }
        let format_version = match self.properties.remove("format-version") {
            Some(text) => text
                .trim()
                .parse()
                .map_err(|_| Error::invalid(format!("the format-version {text:?} is not a number")))?,
            None => DEFAULT_FORMAT,
        };
        // Java's default for new tables, set explicitly so that older library versions use it too.
        self.properties.entry("write.parquet.compression-codec".into()).or_insert("zstd".into());
        let updates = [
            Update::AssignUuid { uuid: self.uuid.unwrap_or_else(uuid::Uuid::new_v4) },
            Update::UpgradeFormatVersion { format_version },
            Update::SetLocation { location: self.location.unwrap_or_else(|| default_location.to_string()) },
            Update::AddSchema { schema: self.schema, last_column_id: None },
            Update::SetCurrentSchema { schema_id: LAST_ADDED },
            Update::AddSpec { spec },
            Update::SetDefaultSpec { spec_id: LAST_ADDED },
            Update::AddSortOrder { sort_order },
            Update::SetDefaultSortOrder { sort_order_id: LAST_ADDED },
            Update::SetProperties { updates: self.properties },
        ];
        build_metadata_from_updates(&updates, now)
    }
}

pub fn build_metadata_from_updates(updates: &[Update], now: Time) -> Result<MetadataFile> {
    let requested_version = updates.iter().find_map(|update| {
        if let Update::UpgradeFormatVersion { format_version } = update { Some(*format_version) } else { None }
    });
    let format_version = requested_version.unwrap_or(DEFAULT_FORMAT).max(1);
    let empty = TableMetadata { format_version, last_partition_id: NO_PARTITION_ID, ..TableMetadata::default() };
    // Clients omit the spec of an unpartitioned table and the sort order of an unsorted one.
    let mut defaults = Vec::new();
    if !updates.iter().any(|update| matches!(update, Update::AddSpec { .. })) {
        defaults.push(Update::AddSpec { spec: json!({"fields": []}) });
    }
    if !updates.iter().any(|update| matches!(update, Update::AddSortOrder { .. })) {
        defaults.push(Update::AddSortOrder { sort_order: json!({"fields": []}) });
    }
    let mut table = empty.apply_updates(&[&defaults, updates].concat(), None, now.timestamp_millis())?;
    if table.schemas.is_empty() {
        return Err(Error::invalid("a new table needs a schema"));
    }
    table.table_uuid.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
    Ok(MetadataFile::Table(Box::new(table)))
}

impl NewView {
    pub fn into_metadata(mut self, default_location: &Location, now: Time) -> Result<MetadataFile> {
        let version =
            self.view_version.as_object_mut().ok_or_else(|| Error::invalid("view-version must be an object"))?;
        version.insert("schema-id".into(), LAST_ADDED.into());
        let updates = [
            Update::SetLocation { location: self.location.unwrap_or_else(|| default_location.to_string()) },
            Update::AddSchema { schema: self.schema, last_column_id: None },
            Update::AddViewVersion { view_version: self.view_version },
            Update::SetCurrentViewVersion { view_version_id: LAST_ADDED },
            Update::SetProperties { updates: self.properties },
        ];
        let empty =
            ViewMetadata { view_uuid: uuid::Uuid::new_v4().to_string(), format_version: 1, ..ViewMetadata::default() };
        Ok(MetadataFile::View(Box::new(empty.apply_updates(&updates, now.timestamp_millis())?)))
    }
}
