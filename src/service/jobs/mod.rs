//! Background jobs, which are stored, report progress, can be cancelled, and resume after a restart.

mod context;
mod monitor;
mod runner;

pub(super) use context::{ItemOutput, JobContext};
pub(super) use monitor::JobMonitor;
pub use monitor::{CancelJob, JobReport, ListJobs, ShowJob};
pub(super) use runner::{JobHandler, JobHandlerFactory, JobRunner};
