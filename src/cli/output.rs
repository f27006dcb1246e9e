//! Terminal output. Names and values are user input, so control characters are escaped before printing.

use std::io::Write;

use tabwriter::TabWriter;

use crate::domain::Plan;
use crate::domain::text::escape_control_characters;

/// Prints `text` to stdout. Write errors, such as a broken pipe after `| head`, are ignored.
pub fn print_stdout(text: &str) {
    let _ = std::io::stdout().write_all(escape_lines(text).as_bytes());
}

pub fn print_stderr(text: &str) {
    let _ = std::io::stderr().write_all(escape_lines(text).as_bytes());
}

pub fn print_json(value: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value).unwrap_or_default());
}

fn escape_lines(text: &str) -> String {
    text.lines().map(|line| format!("{}\n", escape_control_characters(line))).collect()
}

/// Formats `rows` as aligned columns. An empty `header` is omitted.
pub fn format_table<H: ToString>(header: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(H::to_string).collect());
    let mut writer = TabWriter::new(Vec::new()).minwidth(0);
    for row in header.into_iter().chain(rows) {
        // Writing to memory cannot fail.
        let _ = writeln!(
            writer,
            "{}\t",
            row.iter().map(|cell| escape_control_characters(cell)).collect::<Vec<_>>().join("\t")
        );
    }
    let aligned = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

pub fn format_fields(fields: impl IntoIterator<Item = (impl ToString, String)>) -> String {
    format_table::<&str>(&[], fields.into_iter().map(|(label, value)| vec![label.to_string(), value]))
}

pub fn format_plan(plan: &Plan) -> String {
    let notes: String =
        plan.notes.iter().map(|note| format!("{}\n", escape_control_characters(&note.to_string()))).collect();
    let items = format_table::<&str>(
        &[],
        plan.items.iter().map(|item| vec![format!("  {}", item.name), item.size_text(), item.detail.to_string()]),
    );
    let total =
        if plan.items.len() != 1 && plan.size.files > 0 { format!("In all: {}\n", plan.size) } else { String::new() };
    format!("{}\n{notes}{items}{total}", escape_control_characters(&plan.title.to_string()))
}
