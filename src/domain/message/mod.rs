//! What the service reports, as values. Their `Display` implementations are in `presentation`.
//!
//! JSON has only their text, which a remote client gets back as the `Text` variant. Hints keep their fields.

mod effect;
mod hint;
mod label;
mod note;
mod plan_title;
mod privilege;
mod progress;
mod protection;
mod reason;
mod storage_finding;

pub use effect::Effect;
pub use hint::{Hint, UndoPoint};
pub use label::Label;
pub use note::{KeepReason, Note, PurgeCause};
pub use plan_title::PlanTitle;
pub use privilege::Privilege;
pub use progress::Progress;
pub use protection::{FailureDomain, ProtectionDetail};
pub use reason::Reason;
use serde::{Deserialize, Serialize};
pub use storage_finding::{BucketSetting, FindingDetail, FindingFix, RuleAction, RuleExpiry};
use utoipa::ToSchema;

/// Serializes an enum as its text, and parses any text as its `Text` variant.
macro_rules! impl_text_serde {
    ($type:ty) => {
        impl std::str::FromStr for $type {
            type Err = std::convert::Infallible;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Ok(Self::Text(text.into()))
            }
        }

        impl Default for $type {
            fn default() -> Self {
                Self::Text(String::new())
            }
        }

        crate::domain::impl_string_serde!($type);
    };
}
use impl_text_serde;

/// The report of a completed operation, in the order in which it is shown.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "MessageJson", from = "MessageJson")]
pub struct Message {
    pub effects: Vec<Effect>,
    pub notes: Vec<Note>,
    pub hints: Vec<Hint>,
}

impl Message {
    pub fn with_notes(mut self, notes: impl IntoIterator<Item = Note>) -> Self {
        self.notes.extend(notes);
        self
    }

    pub fn with_hint(mut self, hint: Hint) -> Self {
        self.hints.push(hint);
        self
    }

    pub fn append(&mut self, other: impl Into<Self>) {
        let Self { effects, notes, hints } = other.into();
        self.effects.extend(effects);
        self.notes.extend(notes);
        self.hints.extend(hints);
    }
}

impl From<Effect> for Message {
    fn from(effect: Effect) -> Self {
        Self { effects: vec![effect], ..Self::default() }
    }
}

impl From<Note> for Message {
    fn from(note: Note) -> Self {
        Self::default().with_notes([note])
    }
}

impl From<Hint> for Message {
    fn from(hint: Hint) -> Self {
        Self::default().with_hint(hint)
    }
}

/// The text of an outcome or an error.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Message)]
pub(super) struct MessageJson {
    /// The complete text, which ends with the hints as commands.
    pub message: String,
    /// What the user can do next. Each has a `type` and the fields of that type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub hints: Vec<Hint>,
}

impl MessageJson {
    /// Removes the text of the hints from `message`, so that a client can render them in its own way.
    pub fn split_hints(mut self) -> (String, Vec<Hint>) {
        let first_hint = self.hints.first().map(Hint::to_string);
        match first_hint.and_then(|hint| self.message.rfind(hint.trim_end_matches('.'))) {
            Some(index) => self.message = self.message[..index].trim_end().to_owned(),
            None => self.hints.clear(),
        }
        (self.message, self.hints)
    }
}

impl From<Message> for MessageJson {
    fn from(message: Message) -> Self {
        Self { message: message.to_string(), hints: message.hints }
    }
}

impl From<MessageJson> for Message {
    fn from(json: MessageJson) -> Self {
        let (text, hints) = json.split_hints();
        Self { notes: vec![Note::Text(text)], hints, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{EntryId, Error};

    #[test]
    fn json_keeps_the_text_and_the_hints() {
        let hint = Hint::RecoverEntry { id: EntryId::new("3k9x2m7q") };
        let message = Message::from(Effect::NoEntryMatches).with_hint(hint.clone());
        let parsed: Message = serde_json::from_value(serde_json::json!(message)).unwrap();
        assert_eq!((parsed.to_string(), parsed.hints), (message.to_string(), message.hints));

        let error = Error::refused(Reason::ReadOnly).with_note(Note::EntryStays).with_hint(hint.clone());
        let parsed: Error = serde_json::from_value(serde_json::json!(error)).unwrap();
        assert_eq!((parsed.to_string(), parsed.hints()), (error.to_string(), &[hint][..]));
    }
}
