//! Live tables and views: browsing, reading, changing and dropping them.

mod browse;
mod commit;
mod create;
mod drop;
mod fate;
mod guard;
mod load;
mod open;
mod paths;
mod paused_writers;
mod properties;
mod read;
mod recent;
mod rename;
mod turns;
mod unconfirmed_commits;
mod upstream;

pub use browse::{ListTables, ShowTable, TableDetail, TableRow};
pub(super) use commit::Staged;
pub use create::{AddTable, Definition};
pub use drop::DropTable;
pub(super) use drop::Dropping;
pub use fate::DropMode;
pub(super) use fate::Fate;
pub use guard::{Freeze, Protect, Unprotect};
pub use load::Served;
pub(super) use load::{Live, stand_in};
pub(super) use open::Opened;
pub use open::Source;
pub use paused_writers::ConfirmPaused;
pub use properties::SetProperties;
pub use read::{CountRows, Preview, RowCount, Verify};
pub(super) use recent::RecentLoads;
pub use rename::Rename;
pub(super) use turns::Turns;

pub use super::inventory::Verification;
