//! Compares the state that the oracle observed with a `Model`.

use std::collections::BTreeSet;

use super::model::{Entry, EntryContent, Model, Rows, Table, list_visible_ids};
use super::oracle::files::ReadResult;
use super::oracle::{ObservedEntry, ObservedState, TableContents};

const DAY_MS: i64 = 86_400_000;

pub struct Comparison<'a> {
    pub observed: &'a ObservedState,
    /// The model before the step.
    pub previous: &'a Model,
    pub target_table: Option<usize>,
    pub is_restore: bool,
    /// The time of the model's day 0.
    pub start_time_ms: i64,
}

impl Comparison<'_> {
    /// Returns `model` updated with the observed entry ids, version ids and directories, or the first difference.
    pub fn match_model(&self, mut model: Model) -> Result<Model, String> {
        self.match_tables(&mut model)?;
        self.match_entry_ids(&mut model)?;
        for (entry_number, entry) in &model.bin {
            let observed = self.find_entry(&entry.id).ok_or(format!("entry {entry_number} is missing: {entry:?}"))?;
            check_entry(&format!("entry {entry_number} ({})", entry.id), entry, &model.tables[entry.table], observed)?;
        }
        Ok(model)
    }

    fn match_tables(&self, model: &mut Model) -> Result<(), String> {
        let tables = &self.observed.tables;
        let backup_names = model.backups.keys().map(|table| model.get_backup_name(*table));
        let expected_names: BTreeSet<String> =
            model.list_live_tables().into_iter().chain(backup_names).chain(model.duplicates.keys().cloned()).collect();
        if !tables.keys().eq(&expected_names) {
            return Err(format!("expected the tables {expected_names:?}, got {:?}", tables.keys()));
        }
        for name in model.list_live_tables() {
            let table = model.find_live_table(&name).unwrap();
            let contents = check_rows(&name, &tables[&name], &model.tables[table].rows)?;
            check_history(&name, contents, &model.tables[table])?;
            model.tables[table].directories.insert(contents.directory.clone());
            contents.version.iter().for_each(|version| model.record_version(table, version));
        }
        for (table, rows) in &model.backups {
            let name = model.get_backup_name(*table);
            check_rows(&name, &tables[&name], rows)?;
        }
        for (name, duplicate) in &mut model.duplicates {
            let row_ids = &get_contents(name, &tables[name])?.row_ids;
            let expected_ids = duplicate.row_ids.get_or_insert_with(|| row_ids.clone());
            if expected_ids != row_ids {
                return Err(format!("{name}: expected the rows {expected_ids:?}, got {row_ids:?}"));
            }
        }
        Ok(())
    }

    /// The model cannot predict whether a cleanup creates an entry, or which cleanup entries a restore recovers.
    fn match_entry_ids(&self, model: &mut Model) -> Result<(), String> {
        for observed in &self.observed.entries {
            if model.bin.values().any(|entry| entry.id == observed.id) {
                continue;
            }
            if let Some((entry_number, entry)) = self.previous.bin.iter().find(|(_, entry)| entry.id == observed.id) {
                if !model.may_defer_deletion(entry) {
                    return Err(format!("entry {entry_number} is still in the bin: {:?}", observed.blocked_reason));
                }
                model.bin.insert(*entry_number, entry.clone());
                continue;
            }
            let predicted =
                model.bin.values_mut().filter(|entry| entry.id.is_empty() && entry.content.get_kind() == observed.kind);
            // A step on a database creates an entry for each of its tables.
            let entry = match (
                predicted.min_by_key(|entry| model.tables[entry.table].name != observed.name),
                self.target_table,
            ) {
                (Some(entry), _) => Some(entry),
                (None, Some(table)) if observed.kind == "files" => Some(model.add_entry(table, EntryContent::Files)),
                (None, _) => None,
            };
            let entry = entry.ok_or(format!("unexpected {} entry {}", observed.kind, observed.id))?;
            entry.id = observed.id.clone();
            let day = (observed.dropped_at_ms - self.start_time_ms).div_euclid(DAY_MS);
            let expected_day = self.previous.current_day;
            entry.dropped_on_day = day as u32;
            // An earlier time would shorten the retention. A transferred hold keeps the time of its source.
            if day < expected_day.into() && entry.hold_source.is_none() {
                return Err(format!("the new entry {} is dated day {day}, expected day {expected_day}", observed.id));
            }
        }
        model.bin.retain(|_, entry| {
            let may_be_recovered = self.is_restore
                && entry.content == EntryContent::Files
                && !entry.on_hold
                && Some(entry.table) == self.target_table;
            !may_be_recovered || self.find_entry(&entry.id).is_some()
        });
        Ok(())
    }

    fn find_entry(&self, id: &str) -> Option<&ObservedEntry> {
        self.observed.entries.iter().find(|entry| entry.id == id)
    }
}

fn check_entry(label: &str, entry: &Entry, table: &Table, observed: &ObservedEntry) -> Result<(), String> {
    if !observed.is_soft_deleted || observed.on_hold != entry.on_hold || observed.kind != entry.content.get_kind() {
        return Err(format!("{label}: expected {entry:?}, got {observed:?}"));
    }
    match &entry.content {
        EntryContent::Table => check_history(label, check_rows(label, &observed.contents, &table.rows)?, table),
        EntryContent::Partition(rows) => check_rows(label, &observed.contents, rows).map(drop),
        EntryContent::Files => {
            let row_ids = &get_contents(label, &observed.contents)?.row_ids;
            match entry.held_row_ids.iter().find(|id| !row_ids.contains(id)) {
                Some(id) => Err(format!("{label} has no file for the held row {id}")),
                None => Ok(()),
            }
        }
    }
}

fn get_contents<'a>(label: &str, contents: &'a ReadResult<TableContents>) -> Result<&'a TableContents, String> {
    contents.as_ref().map_err(|error| format!("{label} is unreadable: {error}"))
}

fn check_rows<'a>(
    label: &str,
    contents: &'a ReadResult<TableContents>,
    rows: &Rows,
) -> Result<&'a TableContents, String> {
    let contents = get_contents(label, contents)?;
    let expected_ids = list_visible_ids(rows);
    match contents.row_ids == expected_ids {
        true => Ok(contents),
        false => Err(format!("{label}: expected the rows {expected_ids:?}, got {:?}", contents.row_ids)),
    }
}

/// Every branch and version keeps its rows. A version stays readable until a cleanup or a deletion has removed it.
fn check_history(label: &str, contents: &TableContents, table: &Table) -> Result<(), String> {
    for (name, rows) in &table.branches {
        let row_ids = contents.refs.get(name).and_then(|version| contents.row_ids_by_version.get(version));
        let expected_ids = list_visible_ids(rows);
        if row_ids != Some(&expected_ids) {
            return Err(format!("{label} at {name}: expected the rows {expected_ids:?}, got {row_ids:?}"));
        }
    }
    for version in &table.versions {
        let expected_ids = list_visible_ids(&version.rows);
        match contents.row_ids_by_version.get(&version.id) {
            Some(row_ids) if *row_ids == expected_ids => {}
            None if version.is_cleaned || version.may_be_unreadable => {}
            row_ids => {
                return Err(format!("{label} at {}: expected the rows {expected_ids:?}, got {row_ids:?}", version.id));
            }
        }
    }
    Ok(())
}
