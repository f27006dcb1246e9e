//! Symlink format manifests: per-partition lists of data files, through which Presto and Athena read a table.

use std::collections::BTreeMap;

use percent_encoding::percent_encode_byte;
use serde_json::Value;

use super::action::resolve_path;
use super::state::State;
use crate::domain::{Location, Result};
use crate::format::DerivedFiles;

pub const SYMLINK_MANIFEST_PROPERTY: &str = "delta.compatibility.symlinkFormatManifest.enabled";
const DIRECTORY: &str = "_symlink_format_manifest";
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Hive's escaping of a partition name or value. Other characters, non-ASCII ones included, stay as they are.
fn escape_path_name(name: &str) -> String {
    let needs_escape = |c: char| c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c);
    name.chars()
        .map(|c| if needs_escape(c) { percent_encode_byte(c as u8).to_owned() } else { c.to_string() })
        .collect()
}

/// The `add` actions in `state` must be fully parsed.
pub fn build_manifests(root: &Location, state: &State) -> Result<DerivedFiles> {
    let columns: Vec<&str> =
        state.metadata["partitionColumns"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let mut manifests = BTreeMap::<String, String>::new();
    // An unpartitioned table without files has an empty manifest.
    manifests.extend(columns.is_empty().then(Default::default));
    for add in state.active.values() {
        let values = add.parse_fields()?.remove("partitionValues").unwrap_or_default();
        let to_segment = |column: &&str| {
            let value = values[column].as_str().filter(|value| !value.is_empty());
            format!("{}={}/", escape_path_name(column), value.map_or(NULL_PARTITION.into(), escape_path_name))
        };
        let manifest = manifests.entry(columns.iter().map(to_segment).collect()).or_default();
        *manifest += &format!("{}\n", resolve_path(root, &add.file.path)?);
    }
    let directory = root.join(DIRECTORY);
    let locate = |(partition, content)| (directory.join(&format!("{partition}manifest")), content);
    Ok(DerivedFiles { files: manifests.into_iter().map(locate).collect(), directory })
}
