//! The progress of jobs.

use crate::domain::{JobKind, Name, Size};

/// The current activity of a job.
#[derive(Debug, Clone)]
pub enum Progress {
    Finished { kind: JobKind, done_count: u64, total_count: u64, size: Size },
    Started { name: Name },
    Files { name: Name, done_count: u64, total_count: u64 },
    CopyingSharedFiles { name: Name },
    Retaining { size: Size, name: Name },
    Copying { name: Name, size: Size },
}
