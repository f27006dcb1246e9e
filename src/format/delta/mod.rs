//! Delta Lake tables.
//!
//! The log is read and written here as JSON actions, because `delta_kernel` exposes neither tombstones nor whole
//! `add` actions, refuses to commit to tables with constraints or identity columns, and misreads INT96 timestamps
//! after the year 2262.

mod action;
mod backup_runs;
mod checkpoint;
mod clone;
mod commit;
mod deleted_log;
mod history;
mod log;
mod partition;
mod protocol;
mod restore;
mod rows;
mod sample;
mod state;
mod symlink;
mod table;
mod table_info;

pub use checkpoint::CHECKPOINT_LAYOUT_PROPERTIES;
pub use clone::BACKUP_RETENTION_PROPERTIES;
pub use commit::Commit;
pub use deleted_log::{DeletedLog, find_deleted_log};
pub use log::{format_commit_name, is_log_start, parse_version};
pub use sample::append_sample_rows;
pub use table::DeltaTable;

use crate::domain::Location;
use crate::storage::FileInfo;

pub const LOG: &str = "_delta_log";

pub fn is_in_log(file: &Location) -> bool {
    file.canonical().split('/').any(|segment| segment == LOG)
}

/// Whether `file` is version 0 of the log at `log`.
pub fn is_first_commit(log: &Location, file: &Location) -> bool {
    *file == log.join(&format_commit_name(0))
}

/// Whether `log` is the beginning of a clone's log, which has only commits and is written in reverse order.
pub fn lacks_first_commit(log: &[FileInfo]) -> bool {
    let parse_version = |file: &FileInfo| file.location.file_name().strip_suffix(".json")?.parse::<u64>().ok();
    !log.is_empty() && log.iter().all(|file| parse_version(file) > Some(0))
}
