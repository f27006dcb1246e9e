//! Background jobs and their results.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EntryId, JobId, OperationStatus, Size, Time};

/// The operation that a job applies to each of its items.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobKind {
    Delete,
    /// Deletes an entry only if it is still expired when it is processed.
    Expire,
    /// Moves all of an entry's files to the trash directory.
    #[serde(rename = "shelter")]
    #[strum(serialize = "shelter")]
    MoveToTrash,
    /// Links or copies an entry's files into its trash directory.
    Retain,
    /// Verifies an entry's files and measures their count and size on storage.
    Measure,
    /// Its items are optimizers rather than entries.
    Optimize,
    /// The items of this and the following kinds are JSON requests.
    Backup,
    Restore,
    Undelete,
}

/// The kinds of job whose items are entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryTask {
    Delete,
    Expire,
    MoveToTrash,
    Retain,
    Measure,
}

impl From<EntryTask> for JobKind {
    fn from(task: EntryTask) -> Self {
        match task {
            EntryTask::Delete => Self::Delete,
            EntryTask::Expire => Self::Expire,
            EntryTask::MoveToTrash => Self::MoveToTrash,
            EntryTask::Retain => Self::Retain,
            EntryTask::Measure => Self::Measure,
        }
    }
}

impl JobKind {
    /// The noun for one item, for messages.
    pub fn item_noun(self) -> &'static str {
        match self {
            Self::Delete | Self::Expire | Self::MoveToTrash | Self::Retain | Self::Measure => "entry",
            Self::Optimize => "run",
            Self::Backup | Self::Restore | Self::Undelete => "table",
        }
    }
}

/// The lifecycle state of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Running,
    Done,
    Failed,
    Cancelled,
}

/// A background job and its progress.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    #[serde(rename = "work")]
    pub kind: JobKind,
    pub state: JobState,
    pub started_by: String,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Time,
    /// The number of items processed so far, out of `total`.
    pub done: u64,
    pub total: u64,
    /// The current activity or the final result.
    pub note: String,
}

/// The result of one job item.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ItemResult {
    pub entry: EntryId,
    pub name: String,
    #[serde(rename = "verdict")]
    pub status: OperationStatus,
    #[serde(flatten)]
    pub size: Size,
    pub message: String,
}
