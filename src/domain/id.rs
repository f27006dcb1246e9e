//! The identifier types. Each is stored and serialized as its text.

use std::convert::Infallible;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const SHORT_ID_ALPHABET: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
const SHORT_ID_LENGTH: usize = 8;

macro_rules! define_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(Self::new(text))
            }
        }
    };
}

define_id! {
    /// Identifies an entry in the bin, and names its trash directory.
    EntryId
}

define_id! {
    /// Identifies a background job.
    JobId
}

define_id! {
    /// The UUID in a table's metadata. Any text is accepted, since other programs write it, and a copy of a table has
    /// the same one.
    TableUuid
}

/// A random id of eight characters, from an alphabet without visually ambiguous characters.
pub fn generate_short_id() -> String {
    (0..SHORT_ID_LENGTH).map(|_| SHORT_ID_ALPHABET[rand::random_range(0..SHORT_ID_ALPHABET.len())] as char).collect()
}

pub fn is_short_id(text: &str) -> bool {
    text.len() == SHORT_ID_LENGTH && text.bytes().all(|byte| SHORT_ID_ALPHABET.contains(&byte))
}
