//! Scheduled clean-ups and backups.

mod settings;

pub(super) use settings::Optimizers;
pub use settings::{DisableOptimizer, EnableOptimizer, ListOptimizers, ListRuns};
