//! Reads an S3 bucket's settings.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{BucketSettings, DeletePolicy, LifecycleRule, Replica, S3};
use crate::domain::{Error, Period, Result, Time};
use crate::net::{Http, HttpResponse};

const NOT_CONFIGURED_CODES: [&str; 4] = [
    "NoSuchLifecycleConfiguration",
    "NoSuchBucketPolicy",
    "ObjectLockConfigurationNotFound",
    "ReplicationConfigurationNotFound",
];

/// The union of the fields that lakebin reads from the bucket configuration documents.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct BucketConfiguration {
    status: String,
    object_lock_enabled: String,
    rule: Vec<Rule>,
    owner: Owner,
    #[serde(rename = "$text")]
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Rule {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    prefix: String,
    filter: Filter,
    expiration: Action,
    transition: Vec<Action>,
    noncurrent_version_expiration: Action,
    destination: Action,
    default_retention: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Filter {
    prefix: String,
    tag: Vec<IgnoredAny>,
    object_size_greater_than: Option<u64>,
    object_size_less_than: Option<u64>,
    and: Option<Box<Filter>>,
    not: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Action {
    days: Option<u32>,
    date: Option<Time>,
    noncurrent_days: Option<u32>,
    newer_noncurrent_versions: u32,
    storage_class: String,
    bucket: String,
}

impl Rule {
    /// The rule's prefix, and whether it has additional filters.
    fn get_scope(&self) -> (String, bool) {
        let filter = self.filter.and.as_deref().unwrap_or(&self.filter);
        let filters_by_size = filter.object_size_greater_than.or(filter.object_size_less_than).is_some();
        (format!("{}{}", self.prefix, filter.prefix), filters_by_size || !filter.tag.is_empty() || filter.not.is_some())
    }
}

impl S3 {
    pub async fn fetch_settings(&self) -> BucketSettings {
        let (versioning, lock, lifecycle, acl, location, delete_policy) = futures::join!(
            self.fetch_configuration("versioning"),
            self.fetch_configuration("object-lock"),
            self.fetch_configuration("lifecycle"),
            self.fetch_configuration("acl"),
            self.fetch_configuration("location"),
            self.fetch_delete_policy(),
        );
        let region = location.ok().map(|location| match location.text.as_str() {
            "" => "us-east-1".into(),
            "EU" => "eu-west-1".into(),
            _ => location.text,
        });
        let qualify_with_endpoint =
            |name: String| self.endpoint.as_ref().map_or(name.clone(), |url| format!("{name} at {url}"));
        let locks_new_files = |lock: BucketConfiguration| {
            lock.object_lock_enabled == "Enabled" && lock.rule.iter().any(|rule| rule.default_retention.is_some())
        };
        BucketSettings {
            replicas: Some(self.fetch_replicas(region.as_deref()).await),
            region: region.map(qualify_with_endpoint),
            endpoint: self.endpoint.clone(),
            account: acl.ok().map(|acl| qualify_with_endpoint(acl.owner.id)),
            versioning: Some(versioning.map(|configuration| configuration.status == "Enabled")),
            object_lock: Some(lock.map(locks_new_files)),
            lifecycle: Some(
                lifecycle.map(|configuration| filter_enabled_rules(configuration).map(to_lifecycle_rule).collect()),
            ),
            delete_policy: Some(delete_policy),
            ..BucketSettings::default()
        }
    }

    /// `None` if the subresource `name` is not configured.
    async fn fetch_subresource(&self, name: &str) -> Result<Option<HttpResponse>> {
        match self.send_request(Method::GET, &format!("?{name}="), &[]).await? {
            response
                if response.status == StatusCode::NOT_FOUND
                    && NOT_CONFIGURED_CODES.iter().any(|code| response.text().contains(code)) =>
            {
                Ok(None)
            }
            response => response.error_for_status().map(Some),
        }
    }

    async fn fetch_configuration(&self, name: &str) -> Result<BucketConfiguration> {
        let Some(response) = self.fetch_subresource(name).await? else { return Ok(BucketConfiguration::default()) };
        // A store that does not implement the subresource may respond with an object listing.
        let is_configuration = ["Configuration", "<LocationConstraint", "<AccessControlPolicy"]
            .iter()
            .any(|root| response.text().contains(root));
        if is_configuration && !response.text().contains("<ListBucketResult") {
            response.parse_xml()
        } else {
            Err(Error::failed("the store does not know it"))
        }
    }

    async fn fetch_replicas(&self, own_region: Option<&str>) -> Result<Vec<Replica>> {
        let mut replicas = Vec::new();
        for rule in
            filter_enabled_rules(self.fetch_configuration("replication").await?).filter(|rule| !rule.get_scope().1)
        {
            let bucket = rule.destination.bucket.rsplit(':').next().unwrap_or_default();
            let in_other_region =
                self.find_region(bucket).await.zip(own_region).map(|(replica_region, own)| replica_region != own);
            replicas.push(Replica {
                prefix: rule.get_scope().0,
                destination: format!("s3://{bucket}"),
                in_other_region,
            });
        }
        Ok(replicas)
    }

    async fn fetch_delete_policy(&self) -> Result<DeletePolicy> {
        let Some(response) = self.fetch_subresource("policy").await? else { return Ok(DeletePolicy::default()) };
        let mut policy = parse_delete_policy(&response.parse_json()?);
        if let Some((_, other_principal)) = policy.allowed_principals.iter().find(|(_, principal)| principal != "*") {
            let context = format!("it lets {other_principal} delete, and STS did not say who lakebin is");
            let caller_arn = self.fetch_caller_arn().await.map_err(|error| error.context(context))?;
            policy.allowed_principals.retain(|(_, principal)| !is_same_identity(principal, &caller_arn));
        }
        Ok(policy)
    }

    async fn fetch_caller_arn(&self) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct CallerIdentityResponse {
            get_caller_identity_result: std::collections::HashMap<String, String>,
        }
        let url =
            self.sts_endpoint.clone().or(self.endpoint.clone()).unwrap_or_else(|| self.aws.build_endpoint_url("sts"));
        let request = Http::build_form_request(&url, &[("Action", "GetCallerIdentity"), ("Version", "2011-06-15")])?;
        let mut response: CallerIdentityResponse =
            self.aws.send_signed("sts", request, true).await?.error_for_status()?.parse_xml()?;
        response.get_caller_identity_result.remove("Arn").ok_or_else(|| Error::failed("the answer has no ARN"))
    }
}

fn filter_enabled_rules(configuration: BucketConfiguration) -> impl Iterator<Item = Rule> {
    configuration.rule.into_iter().filter(|rule| rule.status == "Enabled")
}

fn to_lifecycle_rule(rule: Rule) -> LifecycleRule {
    let (prefix, is_selective) = rule.get_scope();
    let days = |days: u32| Period::days(days.into());
    // Table files are immutable, so a rule that retains the newest noncurrent version retains all of them.
    let noncurrent = &rule.noncurrent_version_expiration;
    LifecycleRule {
        prefix,
        has_extra_filters: is_selective,
        expires_after: rule.expiration.days.map(days),
        expires_on: rule.expiration.date,
        transitions_to_archive: rule
            .transition
            .iter()
            .any(|to| matches!(to.storage_class.as_str(), "GLACIER" | "DEEP_ARCHIVE")),
        noncurrent_versions_expire_after: noncurrent
            .noncurrent_days
            .filter(|_| noncurrent.newer_noncurrent_versions == 0)
            .map(days),
        name: rule.id,
    }
}

/// A policy may contain a single value instead of a list.
fn to_list(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Null => Vec::new(),
        single => vec![single],
    }
}

fn parse_delete_policy(document: &Value) -> DeletePolicy {
    let mut policy = DeletePolicy::default();
    for statement in to_list(&document["Statement"]) {
        let matches_action = |field: &str, action: &str| {
            let mut patterns = to_list(&statement[field]).into_iter().filter_map(Value::as_str);
            patterns.any(|pattern| WildMatch::new_case_insensitive(pattern).matches(action))
        };
        let covers_action = |action| {
            if statement["NotAction"].is_null() {
                matches_action("Action", action)
            } else {
                !matches_action("NotAction", action)
            }
        };
        let principals: Vec<&Value> = match &statement["Principal"] {
            Value::Object(kinds) => kinds.values().flat_map(to_list).collect(),
            other => to_list(other),
        };
        let mut principals: Vec<String> = principals.into_iter().filter_map(Value::as_str).map(str::to_owned).collect();
        principals.extend((!statement["NotPrincipal"].is_null()).then(|| "*".into()));
        // Split each resource's key pattern at its first wildcard.
        let resources = to_list(&statement["Resource"]).into_iter().filter_map(Value::as_str).filter_map(|arn| {
            let key = arn.split_once('/').map(|(_, key)| key).or(arn.ends_with('*').then_some("*"))?;
            Some(key.split_at(key.find(['*', '?', '$']).unwrap_or(key.len())))
        });
        let deletes = ["s3:DeleteObject", "s3:DeleteObjectVersion"].map(covers_action);
        if statement["Effect"] == "Allow" && deletes.contains(&true) {
            for prefix in resources.map(|(prefix, _)| prefix).chain((!statement["NotResource"].is_null()).then_some(""))
            {
                policy
                    .allowed_principals
                    .extend(principals.iter().map(|principal| (prefix.to_owned(), principal.clone())));
            }
        } else if statement["Effect"] == "Deny"
            && !deletes.contains(&false)
            && principals.contains(&"*".into())
            && exempts_only_named_identities(&statement["Condition"])
        {
            policy
                .denied_prefixes
                .extend(resources.filter(|(_, rest)| *rest == "*").map(|(prefix, _)| prefix.to_owned()));
        }
    }
    policy
}

/// Whether a `Deny` applies to all but named identities. A denial of plain HTTP or of a single role does not.
fn exempts_only_named_identities(condition: &Value) -> bool {
    let is_identity =
        |key: &String| ["aws:principalarn", "aws:userid", "aws:username"].contains(&key.to_lowercase().as_str());
    condition.as_object().into_iter().flatten().all(|(operator, operands)| {
        operator.contains("Not") && operands.as_object().is_some_and(|operands| operands.keys().all(is_identity))
    })
}

/// A policy names a role with its path, whereas STS returns an assumed-role session.
fn is_same_identity(principal: &str, caller_arn: &str) -> bool {
    let split_arn = |arn: &'_ str| arn.splitn(6, ':').skip(4).map(str::to_owned).collect::<Vec<_>>();
    match (&split_arn(principal)[..], &split_arn(caller_arn)[..]) {
        ([account, role], [caller_account, session])
            if role.starts_with("role/") && session.starts_with("assumed-role/") =>
        {
            account == caller_account && role.rsplit('/').next() == session.split('/').nth(1)
        }
        _ => principal == caller_arn,
    }
}
