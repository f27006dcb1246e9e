//! The text of the findings of a storage check.

use std::fmt;

use crate::domain::text::format_local_time;
use crate::domain::{BucketSetting, FindingDetail, FindingFix, Location, RuleAction, RuleExpiry, Scheme};

impl fmt::Display for BucketSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LocalDisk => write!(f, "Local disk"),
            Self::ObjectLock => write!(f, "Object Lock"),
            Self::Connection => write!(f, "Connection"),
            Self::Replication => write!(f, "Replication"),
            Self::Lifecycle => write!(f, "Lifecycle rules"),
            Self::Policy => write!(f, "Bucket policy"),
            Self::Versioning => write!(f, "Versioning"),
            Self::SoftDelete => write!(f, "Soft delete"),
            Self::ContainerSoftDelete => write!(f, "Container soft delete"),
            Self::PointInTimeRestore => write!(f, "Point-in-time restore"),
            Self::HierarchicalNamespace => write!(f, "Hierarchical namespace"),
        }
    }
}

impl fmt::Display for FindingDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { error } => write!(f, "It cannot be read: {error}."),
            Self::LocalDisk => write!(f, "lakebin cannot undelete files here, nor see what else protects them."),
            Self::Locked => {
                write!(f, "New files cannot be destroyed for a time, short of bypassing or lifting the lock.")
            }
            Self::NotLocked => write!(f, "Whoever may delete old versions can destroy files for good."),
            Self::Versioned => write!(f, "Deleted and overwritten files are kept as old versions."),
            Self::NotVersioned => write!(f, "It is off, so no old versions of files are kept."),
            Self::SoftDelete { period, is_container, is_long_enough } => {
                let resource = if *is_container { "container" } else { "file" };
                let caveat = if *is_long_enough { "" } else { ", less than the bin's retention" };
                match period {
                    Some(period) => write!(f, "A deleted {resource} is kept for {}{caveat}.", period.to_long_string()),
                    None => write!(f, "It is off, so a deleted {resource} is not kept."),
                }
            }
            Self::HierarchicalNamespace => {
                write!(f, "It does not count: it does not work with a hierarchical namespace.")
            }
            Self::RestoreWindow { period } => write!(f, "Blobs can be taken back by {}.", period.to_long_string()),
            Self::Off => write!(f, "It is off."),
            Self::Replicated { destination, in_other_region } => {
                write!(f, "Files are copied to {destination}{}.", describe_region(*in_other_region))
            }
            Self::NotReplicated => write!(f, "Not all of the catalog's files are copied to another region."),
            Self::HarmfulRule { rule, has_filters, directory, action } => {
                f.write_str(&describe_rule(rule, *has_filters, directory, *action))
            }
            Self::ShortVersionRetention { rule, period } => write!(
                f,
                "The rule {rule} removes old versions after {}, so a loss must be noticed by then.",
                period.to_long_string()
            ),
            Self::VersionsNeverExpire => {
                write!(f, "No rule removes old versions, so every deleted file costs money for ever.")
            }
            Self::HarmlessRules => write!(f, "No rule takes files that are needed."),
            Self::DeletePolicy { principals, is_denied } => {
                f.write_str(&describe_delete_policy(principals, *is_denied))
            }
        }
    }
}

impl fmt::Display for FindingFix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllowReading => {
                write!(f, "Let lakebin's identity read this setting, or look it up with the provider.")
            }
            Self::ProtectDisk => {
                write!(f, "Take snapshots of the file system, or back the tables up with `lakebin backup create`.")
            }
            Self::EnableObjectLock => {
                write!(f, "Give this bucket, or that of its backups, Object Lock with a default retention.")
            }
            Self::EnableVersioning { bucket, endpoint } => {
                let arguments = "put-bucket-versioning --versioning-configuration Status=Enabled";
                f.write_str(&build_command(bucket, arguments, "--versioning", ""))?;
                endpoint.iter().try_for_each(|url| write!(f, " --endpoint-url {url}"))
            }
            Self::EnableSoftDelete { bucket, days, is_container } => {
                let prefix = if *is_container { "container-" } else { "" };
                let azure_flags =
                    format!("--enable-{prefix}delete-retention true --{prefix}delete-retention-days {days}");
                f.write_str(&build_command(bucket, "", &format!("--soft-delete-duration={days}d"), &azure_flags))
            }
            Self::UseSoftDelete => write!(f, "Rely on soft delete, and on `lakebin backup create`."),
            Self::EnableRestore { bucket, days } => {
                let flags = format!(
                    "--enable-delete-retention true --delete-retention-days {days} --enable-versioning true --enable-change-feed true --enable-restore-policy true --restore-days {}",
                    days - 1
                );
                f.write_str(&build_command(bucket, "", "", &flags))
            }
            Self::Replicate => write!(f, "Replicate the bucket to another region, or keep backups there."),
            Self::RemoveRule => write!(
                f,
                "Remove the rule, or limit it to a prefix without tables: lakebin's clean-up knows which files are needed."
            ),
            Self::KeepVersionsLonger { period } => {
                write!(f, "Keep them for at least {}, as the bin does.", period.to_long_string())
            }
            Self::ExpireVersions { period } => {
                write!(f, "Add a rule that expires noncurrent versions after {} or more.", period.to_long_string())
            }
            Self::DenyDeletes => write!(
                f,
                "Deny s3:DeleteObject and s3:DeleteObjectVersion unless aws:PrincipalArn is the platform's identity."
            ),
        }
    }
}

pub(super) fn describe_region(in_other_region: Option<bool>) -> &'static str {
    match in_other_region {
        Some(true) => "",
        Some(false) => ", in the same region",
        None => ", whose region cannot be read",
    }
}

/// The provider's command that turns a setting of `bucket` on.
fn build_command(bucket: &Location, s3_arguments: &str, gcs_flags: &str, azure_flags: &str) -> String {
    let name = bucket.bucket();
    match bucket.scheme() {
        Scheme::Gcs => format!("gcloud storage buckets update gs://{name} {gcs_flags}"),
        Scheme::Azure => {
            let account = name.split_once('@').map_or("ACCOUNT", |(_, account)| account);
            format!("az storage account blob-service-properties update --account-name {account} {azure_flags}")
        }
        _ => format!("aws s3api {s3_arguments} --bucket {name}"),
    }
}

fn describe_rule(rule: &str, has_filters: bool, directory: &Location, action: RuleAction) -> String {
    let some = if has_filters { "some " } else { "" };
    let format_expiry = |expiry| match expiry {
        RuleExpiry::After(age) => format!("after {}", age.to_long_string()),
        RuleExpiry::From(date) => format!("from {} on", format_local_time(date)),
    };
    let deletes_trash =
        |expiry| format!("deletes {some}files in the trash directory {directory} {}", format_expiry(expiry));
    let predicate = match action {
        RuleAction::DeletesLiveFiles(expiry) => {
            format!("deletes {some}live files in {directory} {}", format_expiry(expiry))
        }
        RuleAction::DeletesTrashFiles(expiry) => deletes_trash(expiry) + ", while the bin still holds their entries",
        RuleAction::DeletesHeldFiles(expiry) => deletes_trash(expiry) + ", even those of an entry on hold",
        RuleAction::Archives => format!("archives {some}files in {directory}, which engines then cannot read"),
    };
    format!("The rule {rule} {predicate}.")
}

fn describe_delete_policy(principals: &[String], is_denied: bool) -> String {
    let names: Vec<&str> = principals.iter().map(|name| if name == "*" { "anyone" } else { name }).collect();
    match (names.is_empty(), is_denied) {
        (true, true) => "It denies deleting to all but the identities that it names.".into(),
        (true, false) => "It keeps nobody from deleting whose own permissions allow that.".into(),
        (false, true) => format!("It lets {} delete files, unless its denial covers them.", names.join(", ")),
        (false, false) => format!("It lets {} delete files.", names.join(", ")),
    }
}
