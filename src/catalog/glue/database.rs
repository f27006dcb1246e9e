//! Conversion between a Glue database record and database properties.

use serde_json::{Value, json};

use crate::domain::{Name, Properties};

/// Database properties that Glue stores in dedicated fields, as (property, field).
const STRING_FIELDS: [(&str, &str); 2] = [("location", "LocationUri"), ("comment", "Description")];

/// Fields that are exposed as JSON in the property `glue.<field>`, so that recovery restores them.
const JSON_FIELDS: [&str; 3] = ["CreateTableDefaultPermissions", "TargetDatabase", "FederatedDatabase"];

pub fn parse_database_properties(database: &Value) -> Properties {
    let parameters = database["Parameters"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let pairs = parameters.chain(STRING_FIELDS.map(|(key, field)| (key, &database[field])));
    let string_properties =
        pairs.filter_map(|(key, value)| Some((key.into(), value.as_str().filter(|text| !text.is_empty())?.into())));
    string_properties
        .chain(JSON_FIELDS.iter().filter_map(|field| Some((format!("glue.{field}"), database.get(field)?.to_string()))))
        .collect()
}

pub fn build_database_input(name: &Name, mut properties: Properties) -> Value {
    let take_json_field =
        |field: &&str| Some(((*field).to_owned(), properties.remove(&format!("glue.{field}"))?.parse::<Value>().ok()?));
    let mut input: Value = JSON_FIELDS.iter().filter_map(take_json_field).collect();
    for (key, field) in STRING_FIELDS {
        properties.remove(key).into_iter().for_each(|value| input[field] = value.into());
    }
    input["Name"] = name.leaf().into();
    input["Parameters"] = json!(properties);
    input
}
