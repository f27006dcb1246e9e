//! Plans, confirmations and outcomes of operations.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{Entry, EntryId, Error, ErrorKind, JobId, Label, Location, Message, Note, PlanTitle, Reason, Result, Size};

/// The effects of a destructive operation, as `--dry-run` prints them and a dialog shows them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub title: PlanTitle,
    pub notes: Vec<Note>,
    pub items: Vec<PlanItem>,
    #[serde(flatten)]
    pub size: Size,
    /// Whether the operation deletes data irreversibly.
    pub permanent: bool,
    /// Whether no confirmation is required, as for an expiry with nothing to delete.
    #[serde(rename = "harmless")]
    pub needs_no_confirmation: bool,
    /// A hash of the effects. Applying the plan with this digest fails if they have changed.
    pub digest: String,
    /// Every affected file, if the request asked for the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
    /// Shell commands of the storage provider that the user must run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// A combined hash of the affected files that are too numerous to be items. It is part of the digest.
    #[serde(skip)]
    pub files_digest: u128,
    /// For a permanent plan: each catalog and location where it deletes files.
    #[serde(skip)]
    pub deletes_in: Vec<(String, Location)>,
}

/// One object that a plan affects.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PlanItem {
    pub id: String,
    pub name: String,
    pub detail: Label,
    #[serde(flatten)]
    pub size: Size,
}

/// The caller's approval to apply a plan.
#[derive(Debug, Clone)]
pub enum Confirmation {
    /// The digest of the plan that the caller reviewed.
    Digest(String),
    /// Applies the plan without a digest check, as with `--yes`.
    Force,
}

impl Confirmation {
    /// The value of `?confirm=` that skips the digest check.
    pub const FORCE: &str = "unseen";
}

impl PlanItem {
    /// Empty if the item has no files.
    pub fn size_text(&self) -> String {
        if self.size.files == 0 { String::new() } else { super::text::format_bytes(self.size.bytes) }
    }
}

impl Plan {
    pub fn new(title: PlanTitle) -> Self {
        Self { title, ..Self::default() }
    }

    pub fn add_note(&mut self, note: Note) {
        self.notes.push(note);
    }

    pub fn add_item(&mut self, item: PlanItem) {
        self.size += item.size;
        self.items.push(item);
    }

    /// Lists the permanent deletion of `entries`, and returns their ids.
    pub fn add_deletions(&mut self, entries: &[Entry]) -> Vec<EntryId> {
        for entry in entries {
            let detail = Label::EntryDetail {
                is_external: entry.is_external(),
                kind: entry.kind(),
                time: entry.dropped_at,
                user: entry.dropped_by.clone(),
            };
            self.add_item(PlanItem {
                id: entry.id.to_string(),
                name: entry.title(),
                detail,
                size: entry.deletable_size(),
            });
            let location =
                entry.as_table().map(|table| &table.location).or(entry.as_partial().map(|part| &part.location));
            let location = location.filter(|_| !entry.is_external());
            self.deletes_in.extend(location.map(|location| (entry.name.catalog().to_owned(), location.clone())));
        }
        self.permanent = !entries.is_empty();
        self.needs_no_confirmation = entries.is_empty();
        entries.iter().map(|entry| entry.id.clone()).collect()
    }

    pub fn include_files_in_digest<'a>(&mut self, files: impl IntoIterator<Item = &'a Location>) {
        self.files_digest = files.into_iter().fold(0, |sum, file| sum.wrapping_add(file.digest()));
    }

    /// Computes the digest. Sizes and notes are excluded: they can change while a dialog is open without changing the
    /// effect.
    pub fn with_digest(mut self) -> Self {
        let mut hash = Sha256::new();
        hash.update([u8::from(self.permanent)]);
        hash.update(self.files_digest.to_be_bytes());
        for part in self.items.iter().map(|item| &item.id).chain([&self.title.to_string()]) {
            hash.update(part);
            hash.update([0]);
        }
        self.digest = hex::encode(&hash.finalize()[..16]);
        self
    }

    pub fn check_confirmation(&self, confirmation: &Confirmation) -> Result<()> {
        match confirmation {
            Confirmation::Digest(digest) if *digest != self.digest => Err(build_stale_plan_error()),
            _ => Ok(()),
        }
    }
}

fn build_stale_plan_error() -> Error {
    ErrorKind::Conflict.with_cause(Reason::StalePlan)
}

/// The result of a mutating operation.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    #[serde(flatten)]
    #[schema(value_type = super::message::MessageJson)]
    pub message: Message,
    /// The size of the files in its plan.
    #[serde(flatten)]
    pub size: Size,
    /// The id of the bin entry that it created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<EntryId>,
    /// The id of the job that continues the operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    /// A new token, returned only once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The id of the incident that it opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// The `locations` of its plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

impl Outcome {
    pub fn new(message: impl Into<Message>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}
