//! Merges two Delta protocols into one that supports the features of both.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::action::list_declared_features;

const READER_WITH_FEATURES: i64 = 3;
const WRITER_WITH_FEATURES: i64 = 7;
/// The features that a legacy protocol implies: the name, the minimum writer version, and the property or column
/// metadata key that indicates use.
const LEGACY_FEATURES: [(&str, i64, &str); 7] = [
    ("appendOnly", 2, "delta.appendOnly"),
    ("invariants", 2, "delta.invariants"),
    ("checkConstraints", 3, "delta.constraints."),
    ("changeDataFeed", 4, "delta.enableChangeDataFeed"),
    ("generatedColumns", 4, "delta.generationExpression"),
    ("columnMapping", 5, "delta.columnMapping.mode"),
    ("identityColumns", 6, "delta.identity."),
];

fn get_version(protocol: &Value, key: &str) -> i64 {
    protocol[key].as_i64().unwrap_or(0)
}

fn list_reader_features(protocol: &Value) -> BTreeSet<&str> {
    let listed = protocol["readerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let maps_columns =
        get_version(protocol, "minReaderVersion") == 2 && list_features(protocol).contains("columnMapping");
    listed.chain(maps_columns.then_some("columnMapping")).collect()
}

/// Listed or implied.
fn list_features(protocol: &Value) -> BTreeSet<&str> {
    let writer_version = get_version(protocol, "minWriterVersion");
    let is_implied = |(_, since, _): &(&str, i64, &str)| (*since..WRITER_WITH_FEATURES).contains(&writer_version);
    LEGACY_FEATURES
        .into_iter()
        .filter(is_implied)
        .map(|(feature, ..)| feature)
        .chain(list_declared_features(protocol))
        .collect()
}

pub fn list_unused_legacy_features(metadata: &Value) -> Vec<&'static str> {
    let json = metadata.to_string();
    LEGACY_FEATURES.into_iter().filter(|(_, _, key)| !json.contains(key)).map(|(feature, ..)| feature).collect()
}

/// Adds the features of `other`, except `excluded`, to `base`. `None` if `base` has them all.
pub fn merge_protocols(base: &Value, other: &Value, excluded: &[&str]) -> Option<Value> {
    let merge = |list: fn(&Value) -> BTreeSet<&str>| -> BTreeSet<String> {
        let added = list(other).into_iter().filter(|feature| !excluded.contains(feature));
        list(base).into_iter().chain(added).map(str::to_owned).collect()
    };
    let reader_features = merge(list_reader_features);
    let writer_features = merge(list_features);
    let counts = (reader_features.len(), writer_features.len());
    if base.is_object() && counts == (list_reader_features(base).len(), list_features(base).len()) {
        return None;
    }
    let [mut reader_version, writer_version] =
        ["minReaderVersion", "minWriterVersion"].map(|key| get_version(base, key).max(get_version(other, key)));
    // Excluded features must not raise the reader version of `base`.
    if base.is_object() && reader_features.len() == list_reader_features(base).len() {
        reader_version = get_version(base, "minReaderVersion");
    }
    let mut merged = json!({"minReaderVersion": reader_version, "minWriterVersion": writer_version});
    if reader_version == READER_WITH_FEATURES {
        merged["readerFeatures"] = json!(reader_features);
    }
    if writer_version == WRITER_WITH_FEATURES {
        merged["writerFeatures"] = json!(writer_features);
    }
    Some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_feature_is_merged_although_the_writer_version_implies_it() {
        let mapped = json!({"minReaderVersion": 2, "minWriterVersion": 6});
        assert_eq!(merge_protocols(&json!({"minReaderVersion": 1, "minWriterVersion": 6}), &mapped, &[]), Some(mapped));
    }

    #[test]
    fn legacy_features_become_listed_features() {
        let legacy = json!({"minReaderVersion": 1, "minWriterVersion": 3});
        let listed = json!({
            "minReaderVersion": 3, "minWriterVersion": 7,
            "readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"],
        });
        let merged = merge_protocols(&listed, &legacy, &[]).unwrap();
        assert_eq!(merged["readerFeatures"], json!(["deletionVectors"]));
        assert_eq!(
            merged["writerFeatures"],
            json!(["appendOnly", "checkConstraints", "deletionVectors", "invariants"])
        );
        assert_eq!(merge_protocols(&merged, &legacy, &[]), None);
        assert_eq!(merge_protocols(&json!({"minReaderVersion": 1, "minWriterVersion": 2}), &legacy, &[]), Some(legacy));
    }
}
