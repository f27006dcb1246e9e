//! Apache Iceberg tables (format versions 1 to 3) and views.
//!
//! Metadata keeps its stored JSON, and a commit changes only the fields that it updates. The `iceberg` crate's model
//! would lose a v1 table's refs, unknown fields and newer column types, so it only writes manifest lists and sample
//! data.

mod append;
mod apply;
mod avro;
mod clone;
mod commit;
mod container;
mod create;
mod expiry;
mod file_io;
mod flink;
mod history;
mod id_list;
mod latest_metadata;
mod manifest;
mod metadata;
mod metadata_file;
mod metadata_log;
mod other_writers;
mod partition;
mod pins;
mod reachability;
mod rewrite_paths;
mod scan;
mod schema;
mod selection;
mod table_info;

mod snapshot;
mod state;
mod table;
mod timeline;
mod update;
mod view;

pub use append::{SampleFile, append_sample_files};
pub use clone::RUN_TAG_PREFIX;
pub use commit::{Commit, Requirement};
pub use create::{NewTable, NewView};
pub(super) use id_list::{get_fields, get_items};
pub use latest_metadata::find_latest_metadata_file;
pub use metadata_file::{MetadataFile, is_metadata_file, read_json};
pub use table::IcebergTable;
pub use update::Update;

use crate::domain::Properties;

pub const GC_ENABLED: &str = "gc.enabled";
pub const PURGE_PROPERTIES: [&str; 2] = ["auto.purge", "skip.trash"];

fn get_bool_property(properties: &Properties, key: &str) -> Option<bool> {
    properties.get(key).map(|value| value.trim().eq_ignore_ascii_case("true"))
}
