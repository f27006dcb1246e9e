//! Checks a bucket's settings for ways to lose files, and suggests a fix for each.

use std::collections::BTreeSet;

use super::storage_check::{Finding, Severity};
use crate::domain::{BucketSetting, Error, FindingDetail, FindingFix, Label, Location, Period, RuleAction, RuleExpiry};
use crate::storage;
use crate::storage::provider::{BucketSettings, DeletePolicy, LifecycleRule, Replica, SettingResult};

/// Whether a rule for `prefix` applies to some of the files in `directory`.
pub fn applies_to_some(prefix: &str, directory: &Location) -> bool {
    applies_to_all(prefix, directory) || prefix.starts_with(&build_key_prefix(directory))
}

/// Whether a rule for `prefix` applies to all of the files in `directory`.
pub fn applies_to_all(prefix: &str, directory: &Location) -> bool {
    build_key_prefix(directory).starts_with(prefix)
}

fn build_key_prefix(directory: &Location) -> String {
    directory
        .root()
        .get_relative_path(directory)
        .filter(|key| !key.is_empty())
        .map(|key| format!("{key}/"))
        .unwrap_or_default()
}

/// Collects the findings for one bucket.
pub struct BucketCheck {
    pub bucket: Location,
    /// The table directories in `bucket`.
    pub live: Vec<Location>,
    /// The trash directories in `bucket`.
    pub trash: Vec<Location>,
    pub retention: Period,
    pub findings: Vec<Finding>,
}

impl BucketCheck {
    fn add_finding(
        &mut self,
        setting: BucketSetting,
        severity: Severity,
        detail: FindingDetail,
        fix: impl Into<Option<FindingFix>>,
    ) {
        let bucket = match storage::get_capabilities(&self.bucket).has_buckets {
            true => self.bucket.canonical().to_owned(),
            false => Label::ThisMachine.to_string(),
        };
        let fix = fix.into().map(|fix| fix.to_string());
        self.findings.push(Finding { bucket, setting: setting.to_string(), severity, detail: detail.to_string(), fix });
    }

    fn add_fine_finding(&mut self, setting: BucketSetting, detail: FindingDetail) {
        self.add_finding(setting, Severity::Fine, detail, None);
    }

    /// The setting's value, if the provider has it. Adds a finding if it cannot be read.
    pub fn read_setting<'a, T>(
        &mut self,
        setting: BucketSetting,
        value: &'a Option<SettingResult<T>>,
    ) -> Option<&'a T> {
        let add_unknown = |error: &Error| {
            let fix = FindingFix::AllowReading;
            self.add_finding(setting, Severity::Unknown, FindingDetail::Unreadable { error: error.clone() }, fix)
        };
        value.as_ref()?.as_ref().map_err(add_unknown).ok()
    }

    pub fn check_settings(&mut self, settings: &BucketSettings) {
        if !storage::get_capabilities(&self.bucket).has_buckets {
            let fix = FindingFix::ProtectDisk;
            return self.add_finding(BucketSetting::LocalDisk, Severity::Warning, FindingDetail::LocalDisk, fix);
        }
        self.check_undelete_settings(settings);
        match self.read_setting(BucketSetting::ObjectLock, &settings.object_lock) {
            Some(true) => self.add_fine_finding(BucketSetting::ObjectLock, FindingDetail::Locked),
            Some(false) => {
                let detail = FindingDetail::NotLocked;
                self.add_finding(BucketSetting::ObjectLock, Severity::Warning, detail, FindingFix::EnableObjectLock)
            }
            None => {}
        }
        if let Some(replicas) = self.read_setting(BucketSetting::Replication, &settings.replicas) {
            self.check_replication(replicas);
        }
        if let Some(rules) = self.read_setting(BucketSetting::Lifecycle, &settings.lifecycle) {
            self.check_lifecycle(rules, matches!(settings.versioning, Some(Ok(true))));
        }
        if let Some(policy) = self.read_setting(BucketSetting::Policy, &settings.delete_policy) {
            self.check_delete_policy(policy);
        }
    }

    fn check_undelete_settings(&mut self, settings: &BucketSettings) {
        // Clamped to the provider's maximum soft delete duration.
        let days =
            self.retention.to_delta().num_days().clamp(7, storage::get_capabilities(&self.bucket).max_soft_delete_days);
        let has_soft_delete = matches!(settings.soft_delete, Some(Ok(Some(_))));
        let get_severity = |has_fallback: bool| if has_fallback { Severity::Warning } else { Severity::Danger };
        match self.read_setting(BucketSetting::Versioning, &settings.versioning) {
            Some(true) => self.add_fine_finding(BucketSetting::Versioning, FindingDetail::Versioned),
            Some(false) => {
                let fix =
                    FindingFix::EnableVersioning { bucket: self.bucket.clone(), endpoint: settings.endpoint.clone() };
                self.add_finding(
                    BucketSetting::Versioning,
                    get_severity(has_soft_delete),
                    FindingDetail::NotVersioned,
                    fix,
                )
            }
            None => {}
        }
        let soft_deletes = [
            (BucketSetting::SoftDelete, &settings.soft_delete, false),
            (BucketSetting::ContainerSoftDelete, &settings.container_soft_delete, true),
        ];
        for (setting, value, is_container) in soft_deletes {
            let Some(period) = self.read_setting(setting, value).copied() else { continue };
            let is_long_enough = period >= Some(self.retention);
            let severity = match period {
                _ if is_long_enough => Severity::Fine,
                Some(_) => Severity::Warning,
                None => get_severity(matches!(settings.versioning, Some(Ok(true)))),
            };
            let fix = FindingFix::EnableSoftDelete { bucket: self.bucket.clone(), days, is_container };
            let detail = FindingDetail::SoftDelete { period, is_container, is_long_enough };
            self.add_finding(setting, severity, detail, (!is_long_enough).then_some(fix));
        }
        let setting = BucketSetting::PointInTimeRestore;
        match self.read_setting(BucketSetting::HierarchicalNamespace, &settings.is_hierarchical) {
            Some(true) => {
                let detail = FindingDetail::HierarchicalNamespace;
                self.add_finding(setting, Severity::Warning, detail, FindingFix::UseSoftDelete)
            }
            Some(false) => match self.read_setting(setting, &settings.point_in_time_restore) {
                Some(Some(period)) => self.add_fine_finding(setting, FindingDetail::RestoreWindow { period: *period }),
                Some(None) => {
                    let fix = FindingFix::EnableRestore { bucket: self.bucket.clone(), days };
                    self.add_finding(setting, Severity::Warning, FindingDetail::Off, fix)
                }
                None => {}
            },
            None => {}
        }
    }

    fn check_replication(&mut self, replicas: &[Replica]) {
        let setting = BucketSetting::Replication;
        let fix = FindingFix::Replicate;
        let find_best_replica = |directory: &Location| {
            replicas
                .iter()
                .filter(|replica| applies_to_all(&replica.prefix, directory))
                .max_by_key(|replica| replica.in_other_region.map_or(1, |is_other| u8::from(is_other) * 2))
        };
        match self
            .live
            .iter()
            .map(find_best_replica)
            .collect::<Option<Vec<_>>>()
            .and_then(|replicas| replicas.into_iter().min_by_key(|replica| replica.in_other_region))
        {
            Some(replica) => {
                let in_other_region = replica.in_other_region;
                let detail = FindingDetail::Replicated { destination: replica.destination.clone(), in_other_region };
                match in_other_region {
                    Some(true) => self.add_fine_finding(setting, detail),
                    Some(false) => self.add_finding(setting, Severity::Warning, detail, fix),
                    None => self.add_finding(setting, Severity::Unknown, detail, fix),
                }
            }
            None => self.add_finding(setting, Severity::Warning, FindingDetail::NotReplicated, fix),
        }
    }

    fn check_lifecycle(&mut self, rules: &[LifecycleRule], is_versioned: bool) {
        let setting = BucketSetting::Lifecycle;
        let retention = self.retention;
        let initial_count = self.findings.len();
        for rule in rules {
            let find_affected = |directories: &[Location]| {
                directories.iter().find(|directory| applies_to_some(&rule.prefix, directory)).cloned()
            };
            let is_trash_only = self.trash.iter().any(|trash| rule.prefix.starts_with(&build_key_prefix(trash)));
            let live_directory = find_affected(&self.live).filter(|_| !is_trash_only);
            let trash_directory = find_affected(&self.trash);
            let mut add_rule_finding = |severity, directory: &Location, action| {
                let detail = FindingDetail::HarmfulRule {
                    rule: rule.name.clone(),
                    has_filters: rule.has_extra_filters,
                    directory: directory.clone(),
                    action,
                };
                self.add_finding(setting, severity, detail, FindingFix::RemoveRule);
            };
            let expiry = rule.expires_after.map(RuleExpiry::After).or(rule.expires_on.map(RuleExpiry::From));
            if let Some((directory, expiry)) = live_directory.as_ref().zip(expiry) {
                add_rule_finding(Severity::Danger, directory, RuleAction::DeletesLiveFiles(expiry));
            }
            if let Some((directory, expiry)) = trash_directory.as_ref().zip(expiry) {
                match rule.expires_after.is_some_and(|age| age > retention) {
                    true => add_rule_finding(Severity::Warning, directory, RuleAction::DeletesHeldFiles(expiry)),
                    false => add_rule_finding(Severity::Danger, directory, RuleAction::DeletesTrashFiles(expiry)),
                }
            }
            if let Some(directory) = live_directory.as_ref().filter(|_| rule.transitions_to_archive) {
                add_rule_finding(Severity::Warning, directory, RuleAction::Archives);
            }
            let short_expiry = rule.noncurrent_versions_expire_after.filter(|age| *age < self.retention);
            if let Some(age) = short_expiry.filter(|_| live_directory.is_some() || trash_directory.is_some()) {
                let detail = FindingDetail::ShortVersionRetention { rule: rule.name.to_string(), period: age };
                self.add_finding(
                    setting,
                    Severity::Warning,
                    detail,
                    FindingFix::KeepVersionsLonger { period: self.retention },
                );
            }
        }
        let is_bounded = |directory: &Location| {
            rules
                .iter()
                .any(|rule| rule.noncurrent_versions_expire_after.is_some() && applies_to_all(&rule.prefix, directory))
        };
        if is_versioned && !self.live.iter().all(is_bounded) {
            let fix = FindingFix::ExpireVersions { period: self.retention };
            self.add_finding(setting, Severity::Warning, FindingDetail::VersionsNeverExpire, fix);
        }
        if self.findings.len() == initial_count {
            self.add_fine_finding(setting, FindingDetail::HarmlessRules);
        }
    }

    fn check_delete_policy(&mut self, policy: &DeletePolicy) {
        let setting = BucketSetting::Policy;
        let fix = FindingFix::DenyDeletes;
        let applicable = policy.allowed_principals.iter().filter(|(prefix, _)| {
            self.live.iter().chain(&self.trash).any(|directory| applies_to_some(prefix, directory))
        });
        let principals: BTreeSet<&str> = applicable.map(|(_, principal)| principal.as_str()).collect();
        let is_denied = self
            .live
            .iter()
            .all(|directory| policy.denied_prefixes.iter().any(|prefix| applies_to_all(prefix, directory)));
        let severity = match (principals.is_empty(), is_denied) {
            (true, true) => Severity::Fine,
            (false, false) => Severity::Danger,
            _ => Severity::Warning,
        };
        let principals = principals.into_iter().map(str::to_owned).collect();
        let detail = FindingDetail::DeletePolicy { principals, is_denied };
        self.add_finding(setting, severity, detail, (severity != Severity::Fine).then_some(fix));
    }
}
