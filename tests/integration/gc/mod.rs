//! File reachability and deletion.

mod damaged_tables;
mod deletion_rules;
