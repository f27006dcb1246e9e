//! Creating, verifying, pruning and restoring backups.

mod operations;
mod runs;
mod storage;
