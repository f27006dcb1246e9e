//! Optional kinds of steps, which a run can enable separately.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;

use super::model::{Model, is_delta, list_visible_ids};
use super::step::{Step, WriteMode};

#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum StepGroup {
    EngineCleanups,
    Duplicates,
    OtherWriters,
    /// Also adds faults.
    Outages,
    RowDeletes,
    /// Also fails the catalog write of a commit, which leaves its metadata file on storage.
    FailedCommits,
    Holds,
    Locations,
    DirectWrites,
    Editors,
    ClockSkew,
    Prunes,
    Branches,
    Replaces,
    Databases,
}

impl StepGroup {
    pub const DEFAULT: &[Self] = &[
        Self::EngineCleanups,
        Self::Duplicates,
        Self::OtherWriters,
        Self::Outages,
        Self::RowDeletes,
        Self::Holds,
        Self::DirectWrites,
        Self::Editors,
        Self::ClockSkew,
        Self::Prunes,
        Self::Branches,
        Self::Replaces,
        Self::Databases,
        Self::FailedCommits,
        Self::Locations,
    ];

    /// Returns a step of this group to run instead of `base_step`, usually on the same table. `id` is an unused row id.
    pub fn derive_step(self, model: &Model, base_step: &Step, id: u32, rng: &mut StdRng) -> Option<Step> {
        let table_index = model.find_target_table(base_step)?;
        let table = &model.tables[table_index];
        let live_name = table.is_live.then(|| table.name.clone());
        let iceberg_name = live_name.clone().filter(|name| !is_delta(name));
        match self {
            Self::EngineCleanups if table.shares_directory || model.has_duplicate(table_index) => None,
            Self::EngineCleanups if iceberg_name.is_some() && rng.random_ratio(1, 3) => {
                iceberg_name.map(Step::EngineExpireSnapshots)
            }
            Self::EngineCleanups => live_name.map(Step::EngineRemoveOrphans),
            Self::Duplicates => match model.duplicates.keys().next() {
                Some(name) => Some(Step::UnregisterDuplicate(name.clone())),
                None => Some(Step::RegisterDuplicate {
                    table: iceberg_name?,
                    name: format!("other.db.duplicate_{id}"),
                    commits_ago: rng.random_range(0..4),
                }),
            },
            Self::OtherWriters if model.has_duplicate(table_index) => {
                let (name, _) = model.duplicates.iter().find(|(_, duplicate)| duplicate.table == table_index)?;
                rng.random_ratio(1, 4).then(|| Step::UnregisterDuplicate(name.clone()))
            }
            // Tables of format version 3 have a short metadata log, and lakebin ignores commits that are older.
            Self::OtherWriters => iceberg_name
                .filter(|_| table.format_version != 3 && rng.random())
                .map(|table| Step::AppendInUnconfiguredCatalog { table, id }),
            // The oracle cannot read a duplicate registration in an offline catalog.
            Self::Outages => {
                (model.duplicates.is_empty() && !table.rows.is_empty() && rng.random()).then_some(Step::SetOutage(true))
            }
            Self::RowDeletes => {
                let row_id = list_visible_ids(&table.rows).into_iter().choose(rng)?;
                iceberg_name.filter(|_| table.format_version == 2).map(|table| Step::DeleteRow(table, row_id))
            }
            Self::FailedCommits => None,
            Self::Holds if table.is_protected && rng.random() => live_name.map(Step::Unprotect),
            Self::Holds => {
                let (entry_number, entry) = model.bin.iter().choose(rng)?;
                Some(match entry.on_hold {
                    true if rng.random_ratio(2, 3) => Step::Recover(*entry_number, None),
                    on_hold => Step::Hold(*entry_number, !on_hold),
                })
            }
            Self::Locations => iceberg_name
                .filter(|_| rng.random())
                .map(|table| Step::SetLocation { table, directory: format!("wh/moved_{id}") }),
            Self::DirectWrites => {
                let mode = if rng.random() { WriteMode::DirectAppend } else { WriteMode::DirectOverwrite };
                Some(Step::Write { table: iceberg_name?, id, day: rng.random_range(1..=3), mode })
            }
            Self::Editors => match base_step {
                // These write only to storage, or to a location that a regular user may not use.
                Step::Checkpoint(_) => None,
                Step::Write { mode, .. } if !matches!(mode, WriteMode::Append | WriteMode::Overwrite) => None,
                _ => Some(Step::AsEditor(Box::new(base_step.clone()))),
            },
            Self::Branches if !table.branches.is_empty() && rng.random_ratio(1, 3) => {
                iceberg_name.map(Step::RemoveBranches)
            }
            Self::Branches => {
                Some(Step::Write { table: iceberg_name?, id, day: rng.random_range(1..=3), mode: WriteMode::Branch })
            }
            Self::Replaces => iceberg_name.filter(|_| !table.rows.is_empty()).map(Step::Replace),
            Self::Databases => live_name.filter(|_| rng.random()).map(Step::DropDatabase),
            Self::ClockSkew => match base_step {
                Step::Write { .. } | Step::Checkpoint(_) => rng.random_ratio(1, 2).then_some(Step::SkewClock),
                _ => Some(Step::WithClockBehind(Box::new(base_step.clone()))),
            },
            Self::Prunes if !model.backups.contains_key(&table_index) || rng.random() => {
                live_name.map(|table| Step::BackUp { table, history: rng.random() })
            }
            Self::Prunes => Some(Step::PruneBackup { table_index }),
        }
    }
}
