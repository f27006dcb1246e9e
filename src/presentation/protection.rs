//! Formats what can be undone for a table.

use crate::service::repair::Window;

/// One label for each of [`Protection::list_windows`](crate::service::repair::Protection::list_windows).
pub const LOSS_LABELS: [&str; 4] = ["A bad write", "A drop", "Lost files", "A lost region"];

pub fn format_answer(window: &Window) -> &'static str {
    window.can.map_or("unknown", |can| if can { "yes" } else { "no" })
}
