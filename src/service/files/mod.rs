//! Lists and verifies the files of a table. Nothing here changes storage.

mod listing;
mod reader;
mod undelete_plan;
mod unreachable;
mod verification;

pub(super) use listing::{FileListing, ListedFile, head_files, list_data_files};
pub use reader::Point;
pub(super) use reader::TableReader;
pub(super) use undelete_plan::{UndeletePlan, UndeleteTarget, plan_undelete_files};
pub(super) use unreachable::list_unreachable_files;
pub use verification::Verification;
pub(super) use verification::verify_files;
