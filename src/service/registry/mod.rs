//! Lookups of live tables and entries, and of their locations.

mod entries;
mod entry_ext;
mod late_commits;
mod loader;
mod receipt;
mod refresh;
mod table_registry;

pub(super) use entries::{EntryFinder, ParentTableState};
pub(super) use entry_ext::{EntryExt, has_random_suffix};
pub(super) use late_commits::LateCommitDetector;
pub use loader::LoadTableResult;
pub(super) use loader::{LoadCache, LoadedTable, TableLoader, build_load_cache, build_placeholder_info};
pub(super) use receipt::{get_receipt_location, read_receipt, write_receipt};
pub(super) use refresh::{OccupiedLocations, RegistryRefresher, build_observed_table};
pub(super) use table_registry::{Freshness, SearchCache, TableRegistry, build_search_cache};
