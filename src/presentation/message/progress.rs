//! The text of the progress of jobs.

use std::fmt;

use crate::domain::Progress;
use crate::domain::text::{format_count, format_number};

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished { kind, done_count, total_count, size } => write!(
                f,
                "{} of {} done: {size}",
                format_number(*done_count),
                format_count(*total_count, kind.item_noun())
            ),
            Self::Started { name } => write!(f, "{name}"),
            Self::Files { name, done_count, total_count } => {
                write!(f, "{name}: {} of {} files", format_number(*done_count), format_number(*total_count))
            }
            Self::CopyingSharedFiles { name } => write!(f, "{name}: copying the files that others need too"),
            Self::Retaining { size, name } => write!(f, "{name}: retained {size}"),
            Self::Copying { name, size } => write!(f, "{name}: copied {size}"),
        }
    }
}
