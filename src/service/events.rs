//! Events for the webhook.

use serde::Serialize;
use tokio::sync::broadcast::Receiver;

use crate::domain::{Clock, Entry, Name, Time};

/// What an event reports.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Dropped,
    AboutToExpire,
    /// An entry has lost files.
    Damaged,
    /// Another writer has overwritten a Delta commit of lakebin's.
    CommitLost,
    JobFailed,
}

/// The body of a webhook call.
#[derive(Debug, Clone, Serialize)]
pub struct Event {
    pub event: EventKind,
    pub at: Time,
    /// The id of the entry or job, or the name of the commit file.
    pub id: String,
    pub name: Option<Name>,
    /// Chat services show a field of this name.
    pub text: String,
}

/// Broadcasts events within this process. An event without a subscriber is discarded.
pub struct EventBus {
    sender: tokio::sync::broadcast::Sender<Event>,
    clock: Clock,
}

impl EventBus {
    pub fn new(clock: Clock) -> Self {
        Self { sender: tokio::sync::broadcast::Sender::new(4096), clock }
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        self.sender.subscribe()
    }

    pub fn has_subscribers(&self) -> bool {
        self.sender.receiver_count() > 0
    }

    pub fn publish(&self, event: EventKind, id: &str, name: Option<&Name>, text: String) {
        // It fails only without a subscriber.
        let _ = self.sender.send(Event { event, at: self.clock.now(), id: id.to_owned(), name: name.cloned(), text });
    }

    /// `predicate` completes a sentence whose subject is the entry.
    pub fn publish_entry_event(&self, event: EventKind, entry: &Entry, predicate: &str) {
        self.publish(event, &entry.id, Some(&entry.name), format!("The {} {} {predicate}", entry.kind, entry.label()));
    }
}
