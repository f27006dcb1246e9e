//! The only code that deletes or moves the files of a table. docs/safety.md has its rules.

mod classify;
mod cleanup_planner;
mod damage;
mod deleter;
mod file_list;
mod orphans;
mod plan;
mod planner;
mod reference_index;
mod references;
mod root;
mod table_planner;
mod trash;
mod unchecked;

pub(super) use cleanup_planner::CleanupPlanner;
pub(super) use deleter::FileDeleter;
pub(super) use file_list::{read_file_list, read_file_sizes, rebase_file_list, write_file_list, write_file_sizes};
pub(super) use orphans::OrphanFinder;
pub(super) use plan::{DeletionPlan, FilePlan, MovePlan};
pub(super) use planner::DeletionPlanner;
pub(super) use reference_index::ReferenceIndex;
pub(super) use table_planner::{DroppedTablePlanner, list_table_files};
pub(super) use trash::{
    discard_retained_files, move_log_to_trash, move_metadata_to_trash, restore_from_trash, retain_files,
};
pub(super) use unchecked::{delete_listed_unchecked, delete_unchecked, regenerate_derived_files, remove_receipt};
