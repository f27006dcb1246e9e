//! What each kind of store can do.

use crate::domain::{Location, Scheme};

/// The capabilities of the store that holds a location.
#[derive(Debug, Clone, Copy)]
pub struct StoreCapabilities {
    /// Its files are in buckets, which have settings such as versioning, and each request is a network round trip.
    pub has_buckets: bool,
    /// It has hard links and symlinks.
    pub has_links: bool,
    /// It sets modification times by a clock other than this machine's.
    pub has_clock: bool,
    /// A move is a rename, and so keeps a file's modification time.
    pub can_rename: bool,
    /// lakebin can list and restore its deleted object versions.
    pub can_undelete: bool,
    /// The longest soft delete period that the provider accepts.
    pub max_soft_delete_days: i64,
}

pub fn get_capabilities(location: &Location) -> StoreCapabilities {
    let scheme = location.scheme();
    let is_local = scheme == Scheme::File;
    StoreCapabilities {
        has_buckets: !is_local,
        has_links: is_local,
        has_clock: !is_local,
        can_rename: is_local,
        can_undelete: scheme == Scheme::S3,
        max_soft_delete_days: if scheme == Scheme::Gcs { 90 } else { 365 },
    }
}
