//! Formats incidents.

use crate::domain::{Incident, IncidentState, RestoredTable, text};

/// A plain-text summary for an incident report.
pub fn format_incident(incident: &Incident) -> String {
    let Incident { id, state, opened_by, .. } = incident;
    let opened_at = text::format_exact_time(incident.opened_at);
    let moment = text::format_exact_time(incident.moment);
    let mut lines = vec![format!("Incident {id} ({state}), opened {opened_at} by {opened_by}: back to {moment}.")];
    lines.extend(incident.tables.iter().map(|table| format_table(table, *state)));
    lines.extend(incident.rerun.iter().map(|name| format!("To rerun: {name}.")));
    if *state == IncidentState::Open {
        lines.push(format!("The tables are frozen until the job is fixed: lakebin incident finish {id}"));
    }
    if *state != IncidentState::Reverted {
        lines.push(format!("To take all of this back: lakebin incident revert {id}"));
    }
    lines.join("\n")
}

fn format_table(table: &RestoredTable, state: IncidentState) -> String {
    let RestoredTable { name, from_version, to_version, .. } = table;
    let rows_before = text::format_rows(table.rows_before);
    let rows_after = table.rows_after.map_or("?".into(), text::format_number);
    match (table.restored, table.attempted) {
        (false, false) => format!("{name} was not restored."),
        _ if state == IncidentState::Reverted => format!("Put {name} back to version {from_version}: {rows_before}."),
        (true, _) => {
            format!("Restored {name} from version {from_version} to {to_version}: {rows_before}, now {rows_after}.")
        }
        (false, true) => format!("The restore of {name} was interrupted; its history shows whether it took effect."),
    }
}
