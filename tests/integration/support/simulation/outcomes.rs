//! The outcomes of a step that are allowed besides the one that `Model::apply_step` predicts.

use lakebin::domain::{Error, ErrorKind, ExternalReason, Reason};

use super::model::{EntryContent, Model, is_delta};
use super::step::Step;

/// Lists the allowed states after `step` failed or crashed. None of them loses a row.
pub fn list_interrupted_states(model: &Model, step: &Step) -> Vec<Model> {
    let Some(completed) = model.apply_step(step) else { return vec![model.clone()] };
    let mut rolled_back = model.clone();
    rolled_back
        .tables
        .iter_mut()
        .zip(&completed.tables)
        .for_each(|(table, completed)| table.versions = completed.versions.clone());
    let mut intermediate = Vec::new();
    match step {
        Step::AdvanceDays(_) => return vec![completed],
        // A Delta rename is a drop followed by a recovery.
        Step::Rename(name, _) if is_delta(name) => intermediate.extend(model.apply_step(&Step::Drop(name.clone()))),
        // A partial entry is created before the commit that drops its rows, and removed after the commit that
        // recovers them.
        Step::DropPartition(..) => intermediate.push(Model { tables: model.tables.clone(), ..completed.clone() }),
        Step::Recover(entry, _) if model.bin[entry].content != EntryContent::Table => {
            let mut committed = Model { tables: completed.tables.clone(), ..model.clone() };
            intermediate.push(committed.clone());
            committed.transfer_hold(*entry);
            intermediate.push(committed);
        }
        // A hold is transferred to a new entry before its table is recovered.
        Step::Recover(entry, _) if model.bin[entry].on_hold => {
            let mut transferred = rolled_back.clone();
            transferred.transfer_hold(*entry);
            intermediate.push(transferred);
        }
        // Partial entries are deleted before their table.
        Step::Delete(entry) if model.bin[entry].content == EntryContent::Table => {
            let mut remaining = rolled_back.clone();
            for partial_entry in model.list_partial_entries(model.bin[entry].table) {
                remaining.bin.remove(&partial_entry);
                intermediate.push(remaining.clone());
            }
        }
        _ => {}
    }
    [completed, rolled_back].into_iter().chain(intermediate).collect()
}

/// Returns whether `error` is an allowed refusal that depends on files, which the model does not track.
pub fn is_allowed_refusal(model: &Model, step: &Step, error: &Error) -> bool {
    let Some(target) = model.find_target_table(step) else { return false };
    let table = &model.tables[target];
    // A Delta table may have been renamed into the directory of a file that it references.
    // The refusal of a partition drop has no typed reason.
    let has_absolute_paths = table.rows.values().any(|row| !row.is_own)
        && match error.reason() {
            Some(Reason::AbsolutePaths { .. }) => true,
            _ => matches!(step, Step::DropPartition(..)) && error.to_string().contains("by their full paths"),
        };
    match step {
        Step::WithClockBehind(step) => is_allowed_refusal(model, step, error),
        // A regular user may not read files outside the table's own locations.
        Step::AsEditor(step) => {
            let has_foreign_files =
                table.versions.iter().flat_map(|version| version.rows.values()).any(|row| !row.is_own);
            (has_foreign_files && error.is(ErrorKind::Forbidden)) || is_allowed_refusal(model, step, error)
        }
        Step::CleanOrphans(_) | Step::CleanSnapshots(_) if model.has_duplicate(target) => {
            matches!(error.reason(), Some(Reason::ExternalTable { reason: ExternalReason::AlsoRegisteredAs(_), .. }))
        }
        Step::Restore(_, version) => table.versions[*version].may_be_unreadable && !error.is(ErrorKind::Failed),
        Step::Recover(entry, _) if model.bin[entry].content == EntryContent::Files => {
            let later = model.bin.range(entry + 1..).map(|(_, other)| other);
            error.is(ErrorKind::FilesMissing)
                && later.filter(|other| other.table == target).any(|other| other.content == EntryContent::Files)
        }
        // A shared file has remained in the directory. The result of a job has only a text.
        Step::RestoreBackup { .. } => {
            error.to_string().contains("holds other files") && !model.shared_row_ids.is_empty()
        }
        _ => has_absolute_paths,
    }
}
