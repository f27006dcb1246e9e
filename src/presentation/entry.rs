//! Formats bin entries.

use super::Fields;
use super::table::{describe_summary, format_ownership};
use crate::domain::{EntryState, Recoverability, Size, Time, text};
use crate::service::recycle_bin::{EntryDetail, EntryRow};

pub fn format_time_left(entry: &EntryRow, now: Time) -> String {
    match entry.expires_at {
        _ if entry.state != EntryState::SoftDeleted => entry.state.to_string(),
        _ if entry.on_hold => "on hold".into(),
        None => "no limit".into(),
        Some(expires_at) if expires_at > now => text::format_duration(expires_at - now),
        Some(_) => "overdue".into(),
    }
}

pub fn list_entry_flags(entry: &EntryRow) -> Vec<String> {
    let flags = [
        (entry.external.is_some() && entry.found.is_none(), "external"),
        (entry.missing_files > 0 && entry.found.is_none(), "damaged"),
        (entry.blocked.is_some(), "blocked"),
    ];
    let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.to_owned());
    entry.found.map(|condition| format!("found, {condition}")).into_iter().chain(flags).collect()
}

pub fn list_entry_warnings(detail: &EntryDetail) -> Vec<String> {
    let row = &detail.row;
    let warnings = [
        (row.state == EntryState::Deleting).then(|| "Its deletion has begun, so it cannot be recovered.".to_owned()),
        detail
            .name_taken
            .then(|| format!("{} exists again: rename that, or recover this one under a new name.", row.name.local())),
        detail
            .database_gone
            .then(|| format!("The database {} is gone: recover it first, or choose another.", row.database.local())),
        row.found.map(|condition| {
            let files = match condition {
                Recoverability::Intact => "All its files are there.",
                Recoverability::Repairable => "Recovering it undeletes its files from the bucket's old versions.",
                Recoverability::Lost => "Files that it needs are gone, and lakebin cannot undelete them.",
                Recoverability::Unchecked => "Its files could not be checked yet.",
            };
            format!("It was dropped behind lakebin's back, and stays until an administrator deletes it. {files}")
        }),
        (row.missing_files > 0).then(|| format!("{} missing or unreadable.", text::format_count(row.missing_files, "file"))),
        row.blocked.as_ref().map(|reason| format!("Its deletion is blocked: {reason}")),
        detail
            .in_place
            .then(|| "Its files are not retained yet, so an engine's own clean-up can take them; `lakebin bin expire` retains them.".into()),
        detail.problem.clone(),
    ];
    warnings.into_iter().flatten().collect()
}

pub fn describe_entry(detail: &EntryDetail, now: Time) -> Fields {
    let row = &detail.row;
    let size = Size { files: row.files, bytes: row.bytes };
    let expiry = match row.expires_at {
        Some(expires_at) if !row.on_hold => {
            format!("{} ({})", text::format_local_time(expires_at), format_time_left(row, now))
        }
        _ => format_time_left(row, now),
    };
    let mut fields = vec![
        ("Dropped", format!("{} by {}", text::format_local_time(row.dropped_at), row.dropped_by)),
        ("Expires", expiry),
    ];
    fields.splice(..0, row.what.clone().map(|description| ("Holds", description)));
    if detail.location.is_some() {
        fields.push(("Size", format!("{size}, {} a month", text::format_dollars(row.monthly_cost))));
        fields.extend(detail.summary.iter().flat_map(describe_summary));
        let deletion_note =
            if row.found.is_some() { "deleted with the entry" } else { "deleted when the entry expires" };
        fields.extend(row.what.is_none().then(|| ("Files", format_ownership(&row.external, deletion_note))));
    } else {
        let child_names: Vec<&str> = detail.members.iter().map(|name| name.leaf()).collect();
        fields.push(("Tables", if child_names.is_empty() { "none".into() } else { child_names.join(", ") }));
    }
    fields.push(("Entry", format!("{} ({})", row.id, row.kind)));
    fields.extend(detail.location.as_ref().map(|location| ("Location", location.to_string())));
    fields.extend(detail.sample.iter().map(|file| {
        (
            "File",
            detail
                .location
                .as_ref()
                .and_then(|table_location| table_location.get_relative_path(file))
                .unwrap_or(file.as_str())
                .to_owned(),
        )
    }));
    fields
}
