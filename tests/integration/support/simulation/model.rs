//! The expected rows of every table and entry after each step. The model does not track files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::step::{BRANCH_PREFIX, Step, WriteMode};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Row {
    pub day: u32,
    pub is_own: bool,
    /// A position delete hides the row, and its data file is still in the table.
    pub is_deleted: bool,
}

pub type Rows = BTreeMap<u32, Row>;

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub name: String,
    pub is_live: bool,
    pub format_version: u8,
    pub rows: Rows,
    pub versions: Vec<Version>,
    pub branches: BTreeMap<String, Rows>,
    /// `None` until the version that a step created has been observed.
    current_version: Option<usize>,
    /// Every location that the table has had.
    pub directories: BTreeSet<PathBuf>,
    /// A user created it in another live table's directory or the reverse, so an engine's cleanup would lose files.
    pub shares_directory: bool,
    /// It has had a duplicate registration, so it may be external and its files may never be deleted.
    pub was_duplicated: bool,
    pub is_protected: bool,
}

#[derive(Debug, Clone)]
pub struct Version {
    pub id: String,
    pub rows: Rows,
    /// A cleanup ran while this version was not current, so its files may belong to a bin entry.
    pub is_cleaned: bool,
    pub may_be_unreadable: bool,
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// Empty until the entry has been observed in the bin.
    pub id: String,
    pub table: usize,
    pub content: EntryContent,
    pub on_hold: bool,
    pub dropped_on_day: u32,
    /// The key of the recovered entry whose hold was transferred to this one.
    pub hold_source: Option<usize>,
    /// The rows whose files the transferred hold must keep.
    pub held_row_ids: Vec<u32>,
}

/// A duplicate registration of a table, which nobody writes to after the step that creates it.
#[derive(Debug, Clone)]
pub struct Duplicate {
    pub table: usize,
    /// The rows that were observed just after the registration.
    pub row_ids: Option<Vec<u32>>,
}

#[derive(Debug, Clone)]
pub struct DroppedDatabase {
    /// The keys of the entries of the tables that were dropped with it.
    table_entries: Vec<usize>,
    dropped_on_day: u32,
    pub is_expired: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum EntryContent {
    Table,
    Partition(Rows),
    Files,
}

#[derive(Debug, Clone, Default)]
pub struct Model {
    /// All tables ever created, including dropped ones.
    pub tables: Vec<Table>,
    pub bin: BTreeMap<usize, Entry>,
    /// For each table that has a backup, the rows of its latest run.
    pub backups: BTreeMap<usize, Rows>,
    pub duplicates: BTreeMap<String, Duplicate>,
    /// Rows whose file a table references outside its own directory. Such a file may remain after its last reference is
    /// deleted.
    pub shared_row_ids: BTreeSet<u32>,
    pub imported_row_ids: BTreeSet<u32>,
    pub uncommitted_row_ids: BTreeSet<u32>,
    pub dropped_databases: BTreeMap<String, DroppedDatabase>,
    /// The catalog `other` is offline.
    pub has_outage: bool,
    pub last_step: Option<Step>,
    /// The number of Iceberg tables ever created in each directory.
    pub table_count_by_directory: BTreeMap<String, u32>,
    pub current_day: u32,
    pub retention_days: u32,
    pub entry_count: usize,
}

pub fn is_delta(name: &str) -> bool {
    name.starts_with("lake.")
}

pub fn get_database_name(table: &str) -> &str {
    table.rsplit_once('.').unwrap().0
}

/// Returns the name under which `Step::AppendInUnconfiguredCatalog` registers the table that gets the row `id`.
pub fn get_unconfigured_name(id: u32) -> String {
    format!("unconfigured.db.duplicate_{id}")
}

/// Lists the ids of the rows that a scan returns, sorted.
pub fn list_visible_ids(rows: &Rows) -> Vec<u32> {
    rows.iter().filter(|(_, row)| !row.is_deleted).map(|(id, _)| *id).collect()
}

impl EntryContent {
    /// Returns the entry kind as the state database stores it.
    pub fn get_kind(&self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Partition(_) => "partition",
            Self::Files => "files",
        }
    }
}

impl Table {
    fn iter_previous_versions(&mut self) -> impl Iterator<Item = &mut Version> {
        let current_version = self.current_version;
        self.versions
            .iter_mut()
            .enumerate()
            .filter(move |(index, _)| Some(*index) != current_version)
            .map(|(_, version)| version)
    }

    pub fn ever_contained_row(&self, id: u32) -> bool {
        self.versions.iter().any(|version| version.rows.contains_key(&id))
    }
}

impl Model {
    pub fn new() -> Self {
        Self { retention_days: 7, ..Self::default() }
    }

    pub fn find_live_table(&self, name: &str) -> Option<usize> {
        self.tables.iter().position(|table| table.is_live && table.name == name)
    }

    pub fn list_live_tables(&self) -> Vec<String> {
        self.tables.iter().filter(|table| table.is_live).map(|table| table.name.clone()).collect()
    }

    pub fn is_database_dropped(&self, table: &str) -> bool {
        self.dropped_databases.contains_key(get_database_name(table))
    }

    pub fn has_duplicate(&self, table: usize) -> bool {
        self.duplicates.values().any(|duplicate| duplicate.table == table)
    }

    /// Returns whether `entry` may stay in the bin after the model has deleted it.
    pub fn may_defer_deletion(&self, entry: &Entry) -> bool {
        self.tables[entry.table].was_duplicated && entry.content != EntryContent::Table
    }

    pub fn get_backup_name(&self, table: usize) -> String {
        format!("{}.db.of{table}", if is_delta(&self.tables[table].name) { "vault" } else { "copies" })
    }

    /// Returns the index of the table that `step` operates on.
    pub fn find_target_table(&self, step: &Step) -> Option<usize> {
        use Step::*;
        match step {
            Write { table, .. } | Checkpoint(table) | Rename(table, _) | Drop(table) | Purge(table) => {
                self.find_live_table(table)
            }
            DropPartition(table, _) | CleanOrphans(table) | CleanSnapshots(table) | Restore(table, _) => {
                self.find_live_table(table)
            }
            Recover(entry, _) | Delete(entry) | Hold(entry, _) => Some(self.bin.get(entry)?.table),
            BackUp { table, .. } => self.find_live_table(table),
            SetLocation { table, .. } | RegisterDuplicate { table, .. } | Unprotect(table) => {
                self.find_live_table(table)
            }
            EngineRemoveOrphans(table) | EngineExpireSnapshots(table) => self.find_live_table(table),
            RestoreBackup { table_index, .. } | PruneBackup { table_index } => Some(*table_index),
            RemoveBranches(table) | Replace(table) | DropDatabase(table) => self.find_live_table(table),
            DeleteRow(table, _) | AppendInUnconfiguredCatalog { table, .. } => self.find_live_table(table),
            RecoverDatabase(_) | SetOutage(_) => None,
            AsEditor(step) | WithClockBehind(step) => self.find_target_table(step),
            Create { .. } | SetRetentionDays(_) | AdvanceDays(_) | SkewClock | UnregisterDuplicate(_) => None,
        }
    }

    /// Returns the model after `step`, or `None` if `step` must be refused.
    pub fn apply_step(&self, step: &Step) -> Option<Self> {
        let mut next = Self { last_step: Some(step.clone()), ..self.clone() };
        let target = self.find_target_table(step);
        match step {
            Step::Create { name, directory, format_version } => {
                next.create_table(name, *format_version, Rows::new())?;
                if !is_delta(name) {
                    next.mark_shared_directory(directory);
                }
                *next.table_count_by_directory.entry(directory.clone()).or_default() += u32::from(!is_delta(name));
            }
            Step::Write { id, day, mode, .. } => next.write_row(target?, *id, *day, mode),
            Step::Checkpoint(_) | Step::SkewClock | Step::PruneBackup { .. } | Step::SetLocation { .. } => {}
            Step::Drop(_) | Step::Purge(_) | Step::DropPartition(..) if self.tables[target?].is_protected => {
                return None;
            }
            Step::RemoveBranches(_) => next.tables[target?].branches.clear(),
            Step::Replace(_) => next.tables[target?].rows.clear(),
            Step::DropDatabase(table) => next.drop_database(get_database_name(table))?,
            Step::RecoverDatabase(name) => next.recover_database(name)?,
            Step::DeleteRow(_, id) => next.tables[target?].rows.get_mut(id)?.is_deleted = true,
            Step::SetOutage(has_outage) => next.has_outage = *has_outage,
            Step::WithClockBehind(step) => return self.apply_step(step),
            Step::AppendInUnconfiguredCatalog { id, .. } => {
                next.tables[target?].was_duplicated = true;
                let row_ids = list_visible_ids(&self.tables[target?].rows).into_iter().chain([*id]).collect();
                next.duplicates
                    .insert(get_unconfigured_name(*id), Duplicate { table: target?, row_ids: Some(row_ids) });
            }
            Step::Unprotect(_) => next.tables[target?].is_protected = false,
            Step::AsEditor(step) => return self.apply_editor_step(step),
            Step::EngineRemoveOrphans(name) if !is_delta(name) => {}
            Step::EngineRemoveOrphans(_) | Step::EngineExpireSnapshots(_) => {
                next.tables[target?].iter_previous_versions().for_each(|version| version.may_be_unreadable = true);
            }
            Step::RegisterDuplicate { name, .. } => {
                next.tables[target?].was_duplicated = true;
                next.duplicates.insert(name.clone(), Duplicate { table: target?, row_ids: None });
            }
            Step::UnregisterDuplicate(name) => drop(next.duplicates.remove(name)),
            Step::Rename(_, name) => next.assign_name(target?, name)?,
            Step::Drop(_) => next.drop_table(target?),
            Step::Purge(_) => {
                next.drop_table(target?);
                // A hold on a partial entry would keep the table in the bin. `generator` never produces that case.
                next.delete_entry(next.entry_count)?;
            }
            Step::DropPartition(_, day) => {
                let rows = &mut next.tables[target?].rows;
                let dropped: Rows = rows.extract_if(.., |_, row| row.day == *day).collect();
                (!dropped.is_empty()).then_some(())?;
                next.add_entry(target?, EntryContent::Partition(dropped));
            }
            Step::CleanOrphans(_) | Step::CleanSnapshots(_) => {
                next.tables[target?].iter_previous_versions().for_each(|version| version.is_cleaned = true);
            }
            Step::Restore(_, version) => {
                let table = &mut next.tables[target?];
                table.rows = table.versions[*version].rows.clone();
            }
            Step::Recover(entry, name) => next.recover_entry(*entry, name.as_deref())?,
            Step::Delete(entry) => next.delete_entry(*entry)?,
            Step::Hold(entry, on) => next.bin.get_mut(entry)?.on_hold = *on,
            Step::BackUp { .. } => drop(next.backups.insert(target?, self.tables[target?].rows.clone())),
            Step::RestoreBackup { table_index, name, .. } => {
                next.create_table(name, self.tables[*table_index].format_version, self.backups[table_index].clone())?
            }
            Step::SetRetentionDays(days) => {
                next.retention_days = *days;
                next.expire_entries();
            }
            Step::AdvanceDays(days) => {
                next.current_day += days;
                next.expire_entries();
            }
        }
        if matches!(
            step,
            Step::Write { .. } | Step::DeleteRow(..) | Step::Restore(..) | Step::DropPartition(..) | Step::Replace(_)
        ) {
            next.tables[target?].current_version = None;
        }
        Some(next)
    }

    fn apply_editor_step(&self, step: &Step) -> Option<Self> {
        let mut next = self.apply_step(step)?;
        match step {
            Step::Recover(entry_number, _) if self.bin[entry_number].on_hold => {
                let entry = &self.bin[entry_number];
                match entry.content {
                    EntryContent::Table => next.tables[entry.table].is_protected = true,
                    EntryContent::Partition(_) => return None,
                    EntryContent::Files => {}
                }
            }
            Step::Write { .. } | Step::Rename(..) | Step::Drop(_) | Step::DropPartition(..) => {}
            Step::Restore(..) | Step::Recover(..) => {}
            _ => return None,
        }
        Some(next)
    }

    /// Records `id` as the version id of the current rows of `table`.
    pub fn record_version(&mut self, table: usize, id: &str) {
        let Table { versions, current_version, rows, .. } = &mut self.tables[table];
        let version = Version { id: id.into(), rows: rows.clone(), is_cleaned: false, may_be_unreadable: false };
        let index = versions.iter().position(|known| known.id == id).unwrap_or(versions.len());
        versions.splice(index..versions.len().min(index + 1), [version]);
        *current_version = Some(index);
    }

    pub fn add_entry(&mut self, table: usize, content: EntryContent) -> &mut Entry {
        self.entry_count += 1;
        let entry = Entry {
            id: String::new(),
            table,
            content,
            on_hold: false,
            dropped_on_day: self.current_day,
            hold_source: None,
            held_row_ids: Vec::new(),
        };
        self.bin.entry(self.entry_count).or_insert(entry)
    }

    /// Lists the partition and cleanup entries of `table`, oldest first.
    pub fn list_partial_entries(&self, table: usize) -> Vec<usize> {
        let partial_entries =
            self.bin.iter().filter(|(_, entry)| entry.table == table && entry.content != EntryContent::Table);
        partial_entries.map(|(entry_number, _)| *entry_number).collect()
    }

    /// If the table or partition entry `source` is on hold, adds the entry that keeps its files after a recovery.
    pub fn transfer_hold(&mut self, source: usize) {
        let entry = self.bin[&source].clone();
        let rows = match &entry.content {
            EntryContent::Table => &self.tables[entry.table].rows,
            EntryContent::Partition(rows) => rows,
            EntryContent::Files => return,
        };
        let held_row_ids = rows.iter().filter(|(_, row)| row.is_own).map(|(id, _)| *id).collect();
        let is_transferred = self.bin.values().any(|other| other.on_hold && other.hold_source == Some(source));
        if entry.on_hold && !is_transferred {
            let successor = self.add_entry(entry.table, EntryContent::Files);
            successor.on_hold = true;
            successor.hold_source = Some(source);
            successor.held_row_ids = held_row_ids;
        }
    }

    /// Sets `shares_directory` on the newest table and on each table that still has its files in `directory`.
    fn mark_shared_directory(&mut self, directory: &str) {
        let (new_table, others) = self.tables.split_last_mut().unwrap();
        for other in others.iter_mut().filter(|other| other.is_live || other.was_duplicated) {
            if other.directories.iter().any(|path| path.ends_with(directory)) {
                other.shares_directory = true;
                new_table.shares_directory = true;
            }
        }
    }

    fn create_table(&mut self, name: &str, format_version: u8, rows: Rows) -> Option<()> {
        let table = Table { name: name.into(), is_live: true, format_version, rows, ..Table::default() };
        self.find_live_table(name).is_none().then(|| self.tables.push(table))
    }

    fn write_row(&mut self, table: usize, id: u32, day: u32, mode: &WriteMode) {
        let Table { rows, branches, .. } = &mut self.tables[table];
        let is_own = !matches!(mode, WriteMode::Import | WriteMode::AddSharedFile(_));
        let row = Row { day, is_own, is_deleted: false };
        match mode {
            WriteMode::Uncommitted => {
                self.uncommitted_row_ids.insert(id);
                return;
            }
            WriteMode::Branch => {
                branches.entry(format!("{BRANCH_PREFIX}{id}")).or_insert(rows.clone()).insert(id, row);
                return;
            }
            WriteMode::Overwrite | WriteMode::DirectOverwrite => rows.clear(),
            WriteMode::Import => drop(self.imported_row_ids.insert(id)),
            WriteMode::Append | WriteMode::DirectAppend | WriteMode::AddSharedFile(_) => {}
        }
        rows.insert(id, row);
        self.shared_row_ids.extend((!is_own).then_some(id));
    }

    fn assign_name(&mut self, table: usize, name: &str) -> Option<()> {
        (self.find_live_table(name).is_none() && !self.is_database_dropped(name)).then_some(())?;
        (self.tables[table].name, self.tables[table].is_live) = (name.into(), true);
        Some(())
    }

    fn drop_table(&mut self, table: usize) {
        self.tables[table].is_live = false;
        self.add_entry(table, EntryContent::Table);
    }

    fn drop_database(&mut self, name: &str) -> Option<()> {
        let mut table_entries = Vec::new();
        for table_name in self.list_live_tables().iter().filter(|table| get_database_name(table) == name) {
            self.drop_table(self.find_live_table(table_name).filter(|table| !self.tables[*table].is_protected)?);
            table_entries.push(self.entry_count);
        }
        let database = DroppedDatabase { table_entries, dropped_on_day: self.current_day, is_expired: false };
        self.dropped_databases.insert(name.into(), database);
        Some(())
    }

    fn recover_database(&mut self, name: &str) -> Option<()> {
        let database = self.dropped_databases.remove(name)?;
        for entry_number in database.table_entries {
            if !database.is_expired && self.bin.contains_key(&entry_number) {
                self.recover_entry(entry_number, None)?;
            }
        }
        Some(())
    }

    fn recover_entry(&mut self, entry_number: usize, name: Option<&str>) -> Option<()> {
        let entry = self.bin.get(&entry_number)?.clone();
        self.transfer_hold(entry_number);
        if !(entry.on_hold && entry.content == EntryContent::Files) {
            self.bin.remove(&entry_number);
        }
        let table = &mut self.tables[entry.table];
        match entry.content {
            EntryContent::Table => {
                let name = name.unwrap_or(&table.name).to_owned();
                self.assign_name(entry.table, &name)
            }
            EntryContent::Files => table.is_live.then_some(()),
            EntryContent::Partition(rows) => {
                let day = rows.values().next()?.day;
                let has_other_rows = table.rows.iter().any(|(id, row)| row.day == day && !rows.contains_key(id));
                // A data file that is already in the table keeps its current deletes.
                let merged_rows = rows.into_iter().chain(table.rows.clone()).collect();
                (table.is_live && !has_other_rows).then(|| table.rows = merged_rows)
            }
        }
    }

    fn delete_entry(&mut self, entry_number: usize) -> Option<()> {
        let entry = self.bin.get(&entry_number).filter(|entry| !entry.on_hold)?.clone();
        let table = &self.tables[entry.table];
        let partial_entries = self.list_partial_entries(entry.table);
        let is_table_in_bin =
            self.bin.values().any(|other| other.table == entry.table && other.content == EntryContent::Table);
        match &entry.content {
            EntryContent::Table if partial_entries.iter().any(|partial_entry| self.bin[partial_entry].on_hold) => {
                return None;
            }
            EntryContent::Table => self.bin.retain(|other, _| !partial_entries.contains(other)),
            // Its pin can only be removed from a live table.
            EntryContent::Partition(_) if is_table_in_bin && !is_delta(&table.name) => return None,
            EntryContent::Partition(_) | EntryContent::Files => {}
        }
        self.bin.remove(&entry_number);
        for (index, table) in self.tables.iter_mut().enumerate() {
            for version in &mut table.versions {
                let has_entry_rows = matches!(&entry.content, EntryContent::Partition(rows) if rows.keys().any(|id| version.rows.contains_key(id)));
                // A shared file is not retained for a Delta version whose commits are in the bin.
                let has_shared_files = is_delta(&table.name) && version.rows.values().any(|row| !row.is_own);
                version.may_be_unreadable |= index == entry.table && (version.is_cleaned || has_entry_rows);
                version.may_be_unreadable |= version.is_cleaned && has_shared_files;
            }
        }
        Some(())
    }

    fn expire_entries(&mut self) {
        for database in self.dropped_databases.values_mut() {
            database.is_expired |= database.dropped_on_day + self.retention_days <= self.current_day;
        }
        for (entry_number, entry) in self.bin.clone() {
            if entry.dropped_on_day + self.retention_days <= self.current_day {
                self.delete_entry(entry_number);
            }
        }
    }
}
