//! Soft delete, recovery, retention, holds and crash recovery.

mod catalog_sync;
mod crash_recovery;
mod delta_location_reuse;
mod iceberg_location_reuse;
mod lifecycle;
