//! Formats storage usage as a stacked bar.

use crate::service::maintenance::UsageRow;

/// One label for each of [`UsageRow::parts`].
pub const USAGE_LABELS: [&str; 5] = ["live", "history", "orphaned", "in the bin", "unowned"];

/// One glyph for each part, so that the segments are distinguishable without color.
pub const USAGE_GLYPHS: [&str; 5] = ["█", "▓", "▒", "░", "·"];

/// Renders one segment for each part of `row`. A row of `full_width_bytes` fills `width` columns.
pub fn render_usage_bar(row: &UsageRow, full_width_bytes: u64, width: usize) -> [String; 5] {
    let mut bytes = 0;
    let mut drawn_width = 0;
    std::array::from_fn(|index| {
        bytes += row.parts()[index];
        let end = (bytes as f64 / full_width_bytes.max(1) as f64 * width as f64).ceil() as usize;
        USAGE_GLYPHS[index].repeat(end - std::mem::replace(&mut drawn_width, end))
    })
}
