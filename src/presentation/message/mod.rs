//! The text of the values in `domain::message`. A hint is rendered as a command here; the console names a key instead.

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

use std::fmt;

use crate::domain::{Effect, Error, Hint, Message, Note};

/// Renders a hint for one front end.
pub type HintFormatter = fn(&Hint) -> String;

pub fn format_message(message: &Message, format_hint: HintFormatter) -> String {
    let effects = message.effects.iter().map(Effect::to_string);
    let notes = message.notes.iter().map(Note::to_string);
    join_sentences(effects.chain(notes).chain(message.hints.iter().map(format_hint)))
}

/// Like other programs' error messages, the result has no final period.
pub fn format_error(error: &Error, format_hint: HintFormatter) -> String {
    let cause = error.describe_cause();
    match format_message(error.details(), format_hint).trim_end_matches('.') {
        "" => cause,
        details => join_sentences([format!("{}.", cause.trim_end_matches('.')), details.to_owned()]),
    }
}

/// Separates sentences by a space, except next to a line break.
fn join_sentences(sentences: impl IntoIterator<Item = String>) -> String {
    let mut text = String::new();
    for sentence in sentences {
        if !text.is_empty() && !sentence.starts_with('\n') {
            text.push(' ');
        }
        text += &sentence;
    }
    text
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_message(self, Hint::to_string))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_error(self, Hint::to_string))
    }
}
