//! The text of labels.

use std::fmt;

use crate::domain::text::{
    format_count, format_duration, format_exact_time, format_local_time, format_number, format_rows,
};
use crate::domain::{EntryId, Label};

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),

            // Access
            Self::RedactedError => write!(f, "an administrator can see why"),
            Self::EntryDetail { is_external, kind, time, user } => {
                let external = if *is_external { "external, files stay; " } else { "" };
                write!(f, "{external}{kind}, {}, {user}", format_local_time(*time))
            }
            Self::Database { name } => write!(f, "the database {name}"),
            Self::AnyDatabase => write!(f, "a database"),

            // Deletion
            Self::SizeMismatch { bytes, file, actual_bytes } => {
                write!(f, "{file} has {actual_bytes} bytes, and its table records {bytes}")
            }
            Self::Faults { fault_count, examples } => {
                write!(f, "{} missing or unreadable: {}", format_count(*fault_count, "file"), examples.join(", "))?;
                match fault_count - examples.len() as u64 {
                    0 => Ok(()),
                    remaining_count => write!(f, " and {} more", format_number(remaining_count)),
                }
            }
            Self::Catalog { catalog } => write!(f, "the catalog {catalog}"),

            // Clean-ups
            Self::VacuumedFiles => write!(f, "vacuumed files"),
            Self::OrphanFiles => write!(f, "orphan files"),
            Self::ExpiredSnapshots { version_count } => f.write_str(&format_count(*version_count, "expired snapshot")),
            Self::OldVersions { version_count } => f.write_str(&format_count(*version_count, "old version")),
            Self::ModifiedAt { time } => f.write_str(&format_local_time(*time)),
            Self::VersionDetail { time, operation, row_count } => {
                write!(f, "{} {operation}{}", format_local_time(*time), format_row_suffix(*row_count))
            }
            Self::Version { version } => write!(f, "version {version}"),
            Self::DeletedAt { time } => write!(f, "deleted {}", format_exact_time(*time)),

            // The bin
            Self::EventDamaged { faults } => write!(f, "has {faults}"),
            Self::SizeChanged { file, bytes, expected_bytes } => {
                write!(f, "{file} has {bytes} bytes, and had {expected_bytes}")
            }
            Self::StateDatabase => write!(f, "the state database"),
            Self::Bucket => write!(f, "the bucket"),
            Self::EventDetectedDrop { recoverability } => {
                write!(f, "was dropped behind lakebin's back, and is {recoverability}")
            }
            Self::TableDetail { format, row_count } => write!(f, "{format}{}", format_row_suffix(*row_count)),
            Self::EventAboutToExpire { remaining } => {
                write!(f, "leaves the bin for good in {}", format_duration(*remaining))
            }
            Self::HeldFiles => write!(f, "held files"),
            Self::AnotherTable => write!(f, "another table"),
            Self::SourceDatabase => write!(f, "the database that this table was dropped from"),
            Self::EventDropped { user } => write!(f, "was dropped by {user}"),
            Self::EntryDatabase => write!(f, "this entry's database"),
            Self::Entry { id } => write!(f, "the entry {id}"),
            Self::Table => write!(f, "the table"),

            // Undo
            Self::LostVersions { versions, entry_ids, undelete_source } => {
                f.write_str(&format_lost_versions(versions, entry_ids, undelete_source.as_deref()))
            }
            Self::RowCounts { from_rows, to_rows } => {
                write!(f, "{} → {}", from_rows.map_or("?".into(), format_number), format_rows(*to_rows))
            }
            Self::RestoreDetail { rows, from_version, to_version } => {
                write!(f, "{rows}, version {from_version} → {to_version}")
            }

            // Backups
            Self::OverwrittenFile { file } => write!(f, "{file} was overwritten since it was copied"),
            Self::OldRuns { run_count } => f.write_str(&format_count(*run_count, "old run")),
            Self::LostRuns { log, run_count } => {
                write!(f, "{log} has lost the commits of {}", format_count(*run_count, "run"))
            }
            Self::FileOutsideBackup { file } => write!(f, "{file} lies outside the backup, as in a shallow clone"),
            Self::MissingFile { file } => write!(f, "{file} is missing"),
            Self::WrongFileSize { file, bytes, expected_bytes } => {
                write!(f, "{file} has {bytes} bytes, and should have {expected_bytes}")
            }

            // Repair
            Self::ForEver => write!(f, "for ever, since no lifecycle rule removes them"),
            Self::ForPeriod { period } => write!(f, "for {}", period.to_long_string()),
            Self::ForUnknownTime => write!(f, "for a time that cannot be read"),
            Self::ThisMachine => write!(f, "this machine"),
        }
    }
}

fn format_row_suffix(row_count: Option<u64>) -> String {
    row_count.map(|count| format!(", {}", format_count(count, "row"))).unwrap_or_default()
}

fn format_lost_versions(versions: &[String], entry_ids: &[EntryId], undelete_source: Option<&str>) -> String {
    let subject = match versions {
        [] => "no version is".into(),
        [only] => format!("version {only} is"),
        [first, second] => format!("versions {first} and {second} are"),
        [first, .., last] => format!("{} versions, from {first} to {last}, are", versions.len()),
    };
    let mut remedies: Vec<String> = entry_ids.iter().map(|id| format!("`lakebin bin recover {id}`")).collect();
    if let Some(source) = undelete_source {
        remedies.push(format!("`lakebin storage undelete {source} --since TIME` on a versioned bucket"));
    }
    remedies.push("`lakebin backup restore` if a backup has them".into());
    format!("{subject} gone; try {}", remedies.join(", or "))
}
