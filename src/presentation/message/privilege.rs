//! The text of the privileges of administrators.

use std::fmt;

use crate::domain::Privilege;

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RunOperation { operation } => write!(f, "run `{}`", operation.replace('.', " ")),
            Self::SeeOtherJobs => write!(f, "see other people's jobs"),
            Self::PickIdentity => write!(f, "pick a storage identity"),
            Self::ScheduleBackup => write!(f, "schedule a backup"),
            Self::StopBackup => write!(f, "stop a backup"),
            Self::SetCatalogDefault => write!(f, "set a default for a catalog"),
            Self::SetDatabaseDefault => write!(f, "set a default for a database"),
            Self::Purge => write!(f, "purge"),
            Self::Unregister => write!(f, "unregister a table"),
            Self::RecoverDatabase => write!(f, "recover a database"),
            Self::RecoverHeldPartition => write!(f, "recover a partition that is on hold"),
            Self::RegisterOver => write!(f, "register over an existing table"),
            Self::CreateDatabase => write!(f, "create a database"),
            Self::UpdateDatabase => write!(f, "change a database's properties"),
        }
    }
}
