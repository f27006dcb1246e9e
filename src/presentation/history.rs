//! Formats table versions and changes.

use super::Fields;
use crate::domain::{Name, text};
use crate::format::Version;
use crate::service::undo::{Changed, Difference, History};

pub fn list_version_flags(version: &Version) -> Vec<String> {
    let flags = [(version.current, "current"), (!version.readable, "not readable")]
        .into_iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, flag)| flag.to_owned());
    flags.chain(version.refs.iter().filter(|name| *name != "main").cloned()).collect()
}

pub fn format_recovery_window(history: &History) -> String {
    let bin_note = if history.in_bin.is_empty() { "" } else { " The bin holds more." };
    history.restorable_since.map_or(format!("No version can be restored.{bin_note}"), |since| {
        format!("A restore works back to {}.{bin_note}", text::format_exact_time(since))
    })
}

pub fn format_table_change(table: &Changed) -> String {
    let rows_before =
        table.before.as_ref().map_or("new".into(), |version| version.rows.map_or("?".into(), text::format_number));
    let mut writers: Vec<&str> = table.commits.iter().map(|commit| commit.writer.as_deref().unwrap_or("?")).collect();
    writers.dedup();
    let writer = match writers.iter().rfind(|writer| **writer != "?") {
        Some(earliest) => format!(", by {earliest}{}", if writers.len() > 1 { " and others" } else { "" }),
        None => String::new(),
    };
    table.problem.clone().unwrap_or(format!(
        "{}, {rows_before} → {}{writer}",
        text::format_count(table.commits.len() as u64, "commit"),
        text::format_rows(table.commits.first().and_then(|version| version.rows))
    ))
}

/// Builds the Spark and Trino queries that read `name` at `version`.
pub fn build_time_travel_queries(name: &Name, version: &str) -> Fields {
    let quote_name = |quote: &str| {
        [name.catalog()]
            .into_iter()
            .chain(name.levels().iter().map(String::as_str))
            .map(|part| format!("{quote}{}{quote}", part.replace(quote, &quote.repeat(2))))
            .collect::<Vec<_>>()
            .join(".")
    };
    vec![
        ("Spark", format!("SELECT * FROM {} VERSION AS OF {version}", quote_name("`"))),
        ("Trino", format!("SELECT * FROM {} FOR VERSION AS OF {version}", quote_name("\""))),
    ]
}

pub fn format_difference(difference: &Difference) -> Vec<String> {
    difference.list_notes().iter().map(ToString::to_string).collect()
}
