//! What a bucket's settings protect, and how to get deleted files back.

mod bucket_rules;
mod protection;
mod storage_check;
mod undelete;
mod undelete_target;
mod verify;

pub(super) use protection::ProtectionReporter;
pub use protection::{Protection, ShowProtection, Window};
pub(super) use storage_check::StorageChecker;
pub use storage_check::{CheckStorage, Finding, Severity};
pub use undelete::Undelete;
pub(super) use undelete::{PreparedUndelete, Undeleter};
pub(super) use undelete_target::UndeleteTargetFinder;
pub(super) use verify::TableVerifier;
pub use verify::Verify;
