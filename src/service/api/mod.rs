//! Wires the components together, and exposes their operations to the front ends.

mod components;
mod engine;
mod job_dispatcher;
mod operation;
mod operations;
mod optimizer_runner;
mod overview;
mod rebuild;
mod scheduler;
mod service;
mod session;

pub use operation::{Change, Destructive, Operation, Query};
pub use operations::{Visitor, visit};
pub use overview::{CatalogRow, Identity, ListCatalogs, WhoAmI};
pub use scheduler::CycleMode;
pub use service::{Options, Service};
pub use session::Session;
