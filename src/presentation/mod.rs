//! Text formatting that the CLI and the TUI share. It performs no I/O; callers escape control characters.

mod backup;
mod bin;
mod entry;
mod history;
mod incident;
mod message;
mod optimizer;
mod protection;
mod table;
mod usage;
mod user;

pub use backup::format_backup_report;
pub use bin::{describe_coverage, format_bin_status};
pub use entry::{describe_entry, format_time_left, list_entry_flags, list_entry_warnings};
pub use history::{
    build_time_travel_queries, format_difference, format_recovery_window, format_table_change, list_version_flags,
};
pub use incident::format_incident;
pub use message::{format_error, format_message};
pub use optimizer::{format_optimizer_settings, format_run_result};
pub use protection::{LOSS_LABELS, format_answer};
pub use table::{describe_table, format_verification};
pub use usage::{USAGE_GLYPHS, USAGE_LABELS, render_usage_bar};
pub use user::{format_grant_access, format_user_access};

/// Label and value pairs in display order. A label may repeat.
pub type Fields = Vec<(&'static str, String)>;
