//! Backups: deep clones in another catalog, which engines can read after the source is gone.

mod clone;
mod create;
mod exposure;
mod list;
mod old_metadata;
mod prune;
mod restore;
mod verify;

pub(super) use clone::TableCloner;
pub(super) use create::BackupCreator;
pub use create::CreateBackup;
pub(super) use exposure::assess_exposure;
pub(super) use list::BackupFinder;
pub use list::{BackupRow, ListBackups};
pub(super) use old_metadata::BackupMetadataCleaner;
pub use prune::PruneBackup;
pub(super) use prune::{BackupPruner, PreparedPrune};
pub(super) use restore::BackupRestorer;
pub use restore::RestoreBackup;
pub(super) use verify::BackupVerifier;
pub use verify::{BackupReport, VerifyBackup};
