//! Reclaims storage. The files that a clean-up removes go through the bin.

mod clean;
mod partitions;
mod usage;

pub use clean::{CleanOrphans, CleanSnapshots};
pub(super) use clean::{Cleaner, MIN_ORPHAN_AGE};
pub use partitions::DropPartition;
pub(super) use partitions::{PartitionDropper, PreparedPartitionDrop};
pub(super) use usage::UsageReporter;
pub use usage::{ShowUsage, Usage, UsageRow};
