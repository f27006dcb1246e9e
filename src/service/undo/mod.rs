//! A table's history, restores, and undoing a load.

mod history;
mod incidents;
mod restore;

pub(super) use history::HistoryReader;
pub use history::{Changed, Compare, Difference, History, ListChanges, ShowHistory};
pub use incidents::{FinishIncident, ListIncidents, RevertIncident, UndoLoad};
pub(super) use incidents::{Incidents, Restores};
pub use restore::Restore;
pub(super) use restore::{PreparedRestore, Restorer};
