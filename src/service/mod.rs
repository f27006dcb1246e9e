//! Every operation, written once. docs/architecture.md gives the layers of these modules.

pub mod api;
pub mod audit_log;
pub mod auth;
pub mod backup;
mod catalogs;
mod events;
pub mod files;
mod gc;
pub mod jobs;
pub mod maintenance;
pub mod optimizers;
pub mod recycle_bin;
pub mod registry;
pub mod repair;
pub mod tables;
pub mod undo;

pub use api::{Options, Service, Session};
pub use events::{Event, EventKind};
