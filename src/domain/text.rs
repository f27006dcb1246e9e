//! Formatting of numbers, times and user-supplied text for display.

use std::borrow::Cow;

use chrono::TimeDelta;

pub fn format_number(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// `1 file`, `2,048 files`, `3 entries`.
pub fn format_count(value: u64, noun: &str) -> String {
    match noun.strip_suffix("ry") {
        _ if value == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ries", format_number(value)),
        None => format!("{} {noun}s", format_number(value)),
    }
}

/// `1 row`, or `? rows` if the table does not record a row count.
pub fn format_rows(row_count: Option<u64>) -> String {
    row_count.map_or("? rows".into(), |rows| format_count(rows, "row"))
}

pub fn format_bytes(value: u64) -> String {
    bytesize::ByteSize(value).display().iec().to_string()
}

pub fn format_dollars(amount: f64) -> String {
    match amount {
        _ if amount == 0.0 => "$0".into(),
        _ if amount < 0.01 => "<$0.01".into(),
        _ if amount < 100.0 => format!("${amount:.2}"),
        _ => format!("${}", format_number(amount.round() as u64)),
    }
}

/// An approximate duration, rounded down so that it never overstates the remaining time.
pub fn format_duration(delta: TimeDelta) -> String {
    match delta.num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        60..3_600 => format!("{}m", delta.num_minutes()),
        3_600..172_800 => format!("{}h", delta.num_hours()),
        _ => format!("{}d", delta.num_days()),
    }
}

pub fn format_local_time(time: super::Time) -> String {
    time.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M %:z").to_string()
}

/// Formats with second precision, for selecting a version.
pub fn format_exact_time(time: super::Time) -> String {
    time.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S %:z").to_string()
}

/// Escapes the characters that a terminal interprets: control characters and bidirectional overrides.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_control_characters("a\u{1b}[2J\n日\u{202e}"), "a\\u{1b}[2J\\n日\\u{202e}");
    }

    #[test]
    fn counts_pluralize_their_noun() {
        assert_eq!(
            [format_count(1, "entry"), format_count(2048, "entry"), format_count(2, "day")],
            ["1 entry", "2,048 entries", "2 days"]
        );
    }
}
