//! Orphan file removal, snapshot expiry, partition drops and optimizers.

mod cleanup;
mod optimizers;
mod partitions;
