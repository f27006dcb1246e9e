//! Generates random steps. The sets of names and days are small, so that steps often conflict.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::model::{EntryContent, Model, is_delta};
use super::step::{Step, WriteMode};
use super::step_groups::StepGroup;

/// `t` is a prefix of `t_2`, and so is its directory.
const TABLE_NAMES: [&str; 3] = ["t", "t_2", "u"];

/// `id` must be an unused row id. Some generated steps are invalid, and lakebin must refuse them.
pub fn generate_step(model: &Model, database: &str, id: u32, groups: &[StepGroup], rng: &mut StdRng) -> Step {
    if model.has_outage {
        return generate_outage_step(model, database, id, rng);
    }
    if model.dropped_databases.contains_key(database) {
        match rng.random_range(0..6) {
            0..2 => return Step::RecoverDatabase(database.into()),
            2 => return Step::AdvanceDays(*[1, 4, 8].choose(rng).unwrap()),
            _ if model.bin.is_empty() => return Step::RecoverDatabase(database.into()),
            _ => {}
        }
    }
    loop {
        let Some(mut step) = try_generate_step(model, database, id, rng) else { continue };
        if let Some(group) = groups.choose(rng).filter(|_| rng.random_ratio(1, 2)) {
            step = group.derive_step(model, &step, id, rng).unwrap_or(step);
        }
        if !needs_dropped_database(model, &step) {
            return step;
        }
    }
}

/// Returns whether `step` would create a table or a grant in a database that is dropped.
fn needs_dropped_database(model: &Model, step: &Step) -> bool {
    match (step, step.get_operation()) {
        (_, Step::Create { name, .. } | Step::RestoreBackup { name, .. }) if model.is_database_dropped(name) => true,
        (Step::AsEditor(_), _) => {
            model.find_target_table(step).is_some_and(|table| model.is_database_dropped(&model.tables[table].name))
        }
        _ => false,
    }
}

/// Drops a table, creates a successor in its directory, runs an engine's cleanup there, and ends the outage.
fn generate_outage_step(model: &Model, database: &str, id: u32, rng: &mut StdRng) -> Step {
    let tables = model.tables.iter().filter(|table| table.name.starts_with(database));
    let step = match model.last_step.as_ref() {
        Some(Step::SetOutage(_)) => tables
            .filter(|table| table.is_live && !table.is_protected)
            .choose(rng)
            .map(|table| Step::Drop(table.name.clone())),
        Some(Step::Drop(name)) if model.find_live_table(name).is_none() => {
            let directory = format!("wh/{}", name.rsplit('.').next().unwrap());
            Some(Step::Create { name: name.clone(), directory, format_version: 2 })
        }
        Some(Step::Create { name, .. }) => {
            Some(Step::Write { table: name.clone(), id, day: 1, mode: WriteMode::Append })
        }
        Some(Step::Write { table, .. }) => model
            .find_live_table(table)
            .filter(|index| !model.tables[*index].shares_directory)
            .map(|_| Step::EngineRemoveOrphans(table.clone())),
        _ => None,
    };
    step.unwrap_or(Step::SetOutage(false))
}

fn try_generate_step(model: &Model, database: &str, id: u32, rng: &mut StdRng) -> Option<Step> {
    let [name, other_name] = [(); 2].map(|()| format!("{database}.{}", TABLE_NAMES.choose(rng).unwrap()));
    let live_index = model.find_live_table(&name);
    let day = rng.random_range(1..=3);
    let table = live_index.map(|table| &model.tables[table]);
    let entry = model.bin.iter().choose(rng);
    let build_write = |mode| table.map(|_| Step::Write { table: name.clone(), id, day, mode });
    // Prefer writes until the table has history, which most failure modes require.
    let has_short_history = table.is_some_and(|table| table.versions.len() < 3);
    match rng.random_range(0..if has_short_history { 50 } else { 108 }) {
        0..6 if table.is_none() => {
            let default_directory = format!("wh/{}", name.rsplit('.').next()?);
            let uses_default_directory =
                !model.table_count_by_directory.contains_key(&default_directory) || rng.random_ratio(1, 4);
            let directory =
                if uses_default_directory { default_directory } else { format!("{default_directory}_{id}") };
            Some(Step::Create { name, directory, format_version: *[1, 2, 2, 3].choose(rng)? })
        }
        0..12 => build_write(WriteMode::Append),
        12..19 => build_write(WriteMode::Overwrite),
        19 => build_write(WriteMode::Import),
        20..22 => build_write(WriteMode::Uncommitted),
        22..28 => {
            let rows = model.tables[model.find_live_table(&other_name).filter(|_| other_name != name)?].rows.iter();
            // A table must never contain a row twice.
            let is_unique = |id: &u32| model.tables.iter().filter(|table| table.ever_contained_row(*id)).count() == 1;
            let (id, row) = rows.filter(|(id, row)| row.is_own && is_unique(id)).choose(rng)?;
            table.map(|_| Step::Write {
                table: name,
                id: *id,
                day: row.day,
                mode: WriteMode::AddSharedFile(other_name),
            })
        }
        28..34 => {
            let (entry_number, entry) = entry?;
            let is_table_in_database =
                entry.content == EntryContent::Table && model.tables[entry.table].name.starts_with(database);
            Some(Step::Recover(*entry_number, (is_table_in_database && rng.random()).then_some(name)))
        }
        34..36 => Some(Step::Delete(*entry?.0)),
        36 => entry.map(|(entry_number, entry)| Step::Hold(*entry_number, !entry.on_hold)),
        37..42 => table.and(Some(Step::AdvanceDays(*[1, 2, 4, 8].choose(rng)?))),
        42..50 => Some(Step::DropPartition(name, table?.rows.values().choose(rng)?.day)),
        50..55 => table.filter(|_| is_delta(&name)).map(|_| Step::Checkpoint(name)),
        55..60 => table.map(|_| Step::Rename(name, other_name)),
        60..66 => table.map(|_| Step::Drop(name)),
        66 => model
            .list_partial_entries(live_index?)
            .iter()
            .all(|part| !model.bin[part].on_hold)
            .then_some(Step::Purge(name)),
        67..75 => table.map(|_| Step::CleanOrphans(name)),
        75..85 => table.map(|_| Step::CleanSnapshots(name)),
        85..98 => Some(Step::Restore(name, (0..table?.versions.len()).choose(rng)?)),
        98..104 => table.map(|_| Step::BackUp { table: name, history: rng.random() }),
        104..106 => {
            let table_index = model
                .backups
                .keys()
                .filter(|table_index| model.tables[**table_index].name.starts_with(database))
                .choose(rng)?;
            Some(Step::RestoreBackup { table_index: *table_index, name, history: rng.random() })
        }
        _ => table.and(Some(Step::SetRetentionDays(*[2, 7, 15].choose(rng)?))),
    }
}
