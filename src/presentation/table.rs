//! Formats table details and verification reports.

use super::Fields;
use crate::domain::{ExternalReason, Note, text};
use crate::format::Summary;
use crate::service::files::Verification;
use crate::service::tables::TableDetail;

pub fn describe_table(detail: &TableDetail) -> Fields {
    let protections = [(detail.protected, "protected from drops"), (detail.frozen, "frozen against commits")];
    let mut fields: Fields = protections
        .into_iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, protection)| ("Guard", protection.into()))
        .collect();
    fields.extend(detail.summary.sql.is_none().then(|| ("Size", detail.summary.size.to_string())));
    fields.extend(describe_summary(&detail.summary));
    fields.extend([
        ("Files", format_ownership(&detail.external, "deleted some time after a drop")),
        ("UUID", detail.uuid.to_string()),
        ("Location", detail.location.to_string()),
    ]);
    fields.extend(detail.summary.properties.iter().map(|(key, value)| ("Property", format!("{key} = {value}"))));
    fields
}

pub(super) fn format_ownership(external_reason: &Option<ExternalReason>, managed_note: &str) -> String {
    external_reason
        .as_ref()
        .map_or_else(|| format!("managed: {managed_note}"), |reason| format!("external, never deleted: {reason}"))
}

pub(super) fn describe_summary(summary: &Summary) -> Fields {
    let join_field = |label, items: &[String]| (!items.is_empty()).then(|| (label, items.join(", ")));
    let history = if summary.sql.is_some() {
        String::new()
    } else {
        format!(
            ", {}",
            text::format_count(
                summary.snapshots,
                if summary.format.starts_with("Delta") { "version" } else { "snapshot" }
            )
        )
    };
    let fields = [
        summary.rows.map(|rows| ("Rows", text::format_number(rows))),
        Some(("Format", format!("{}{history}", summary.format))),
        join_field("Partitions", &summary.partitioning),
        join_field("Refs", &summary.refs),
        summary.sql.as_ref().map(|sql| ("Query", sql.split_whitespace().collect::<Vec<_>>().join(" "))),
    ];
    fields.into_iter().flatten().collect()
}

pub fn format_verification(report: &Verification) -> Vec<String> {
    if report.fault_count() == 0 {
        let scope = if report.lost_versions.is_empty() { "" } else { " of the current version" };
        let heading = format!("All files{scope} are there: {}.", report.size);
        return [heading].into_iter().chain(report.remedies.iter().map(Note::to_string)).collect();
    }
    let heading = format!(
        "{} missing or unreadable. Still there: {}.",
        text::format_count(report.fault_count(), "file"),
        report.size
    );
    [heading]
        .into_iter()
        .chain(report.remedies.iter().map(Note::to_string))
        .chain(report.missing.iter().chain(&report.unreadable).cloned())
        .collect()
}
