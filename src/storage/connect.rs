//! Builds a bucket's client from PyIceberg's property names.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, Checksum};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::local::LocalFileSystem;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::provider::{Azure, Encryption, Gcs, Provider, S3, add_cloud_endpoints};
use crate::domain::{Error, Location, Properties, Result, Scheme};
use crate::net::Aws;

const GCS_KEYS: [(&str, GcsKey); 2] =
    [("gcs.service.host", GcsKey::BaseUrl), ("gcs.service-account-file", GcsKey::ServiceAccount)];

const AZURE_KEYS: [(&str, AzureKey); 8] = [
    ("adls.account-name", AzureKey::AccountName),
    ("adls.account-key", AzureKey::AccessKey),
    ("adls.sas-token", AzureKey::SasKey),
    ("adls.tenant-id", AzureKey::AuthorityId),
    ("adls.client-id", AzureKey::ClientId),
    ("adls.client-secret", AzureKey::ClientSecret),
    ("adls.authority-host", AzureKey::AuthorityHost),
    ("adls.endpoint", AzureKey::Endpoint),
];

/// The clients for one bucket: `object_store` for data access, and the provider's own API for the rest.
pub struct BucketClient {
    pub store: Arc<dyn ObjectStore>,
    pub provider: Provider,
}

/// `azure_host` is the host of the location's storage account, if it is known.
pub async fn connect_bucket(
    location: &Location,
    azure_host: Option<&str>,
    properties: &Properties,
) -> Result<BucketClient> {
    // Long enough to outlast throttling, and short enough to report an unavailable store promptly.
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    match location.scheme() {
        Scheme::File => {
            Ok(BucketClient { store: Arc::new(LocalFileSystem::new().with_fsync(true)), provider: Provider::Disk })
        }
        Scheme::S3 => connect_s3(location.bucket(), properties, retry).await,
        Scheme::Gcs => connect_gcs(location.bucket(), properties, retry),
        Scheme::Azure => {
            let mut properties = properties.clone();
            azure_host.map_or(Ok(()), |host| add_cloud_endpoints(&mut properties, host))?;
            connect_azure(location.bucket(), &properties, retry)
        }
    }
}

fn map_properties<'a, K: Copy>(
    keys: &'a [(&str, K)],
    properties: &'a Properties,
) -> impl Iterator<Item = (K, &'a String)> {
    keys.iter().filter_map(|(name, key)| Some((*key, properties.get(*name)?)))
}

async fn connect_s3(bucket: &str, properties: &Properties, retry: RetryConfig) -> Result<BucketClient> {
    // If keys are configured, ignore the environment, whose settings belong to another identity.
    let has_keys = properties.keys().any(|key| key == "s3.access-key-id" || key == "client.access-key-id");
    let builder = if has_keys { AmazonS3Builder::new() } else { AmazonS3Builder::from_env() };
    let environment_endpoint =
        [S3Key::S3Endpoint, S3Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let endpoint = properties.get("s3.endpoint").cloned().or(environment_endpoint);
    let mut api = S3 {
        aws: Aws::load("s3", properties).await?,
        bucket: bucket.into(),
        endpoint: endpoint.map(|url| url.trim_end_matches('/').to_owned()),
        sts_endpoint: properties.get("sts.endpoint").cloned(),
        uses_virtual_hosts: properties
            .get("s3.force-virtual-addressing")
            .is_some_and(|value| value.eq_ignore_ascii_case("true")),
        encryption: Encryption::from_properties(properties)?,
        can_copy_across_buckets: Default::default(),
    };
    // One catalog can have tables in several regions.
    if let Some(region) = api.find_region(bucket).await {
        api.aws.region = region;
    }
    let builder = api.encryption.configure_builder(builder)?;
    let builder = match &api.endpoint {
        // With virtual-hosted addressing, `object_store` expects the endpoint to include the bucket.
        Some(_) if api.uses_virtual_hosts => builder.with_config(S3Key::S3Endpoint, api.build_bucket_url(bucket)),
        Some(endpoint) => builder.with_config(S3Key::S3Endpoint, endpoint),
        None => builder,
    };
    let builder = builder.with_credentials(api.aws.credentials.clone()).with_region(&api.aws.region).with_retry(retry);
    // AWS requires a checksum on uploads to a bucket with Object Lock. Some S3-compatible stores reject checksums.
    let is_aws = api.endpoint.as_ref().is_none_or(|url| url.contains(".amazonaws.com"));
    let uses_checksums =
        properties.get("s3.checksum-enabled").map_or(is_aws, |value| value.eq_ignore_ascii_case("true"));
    let builder = if uses_checksums { builder.with_checksum_algorithm(Checksum::SHA256) } else { builder };
    let builder = builder.with_virtual_hosted_style_request(api.uses_virtual_hosts).with_bucket_name(bucket);
    let store = builder.with_allow_http(true).build().map_err(Error::invalid)?;
    Ok(BucketClient { store: Arc::new(store), provider: Provider::S3(api) })
}

fn connect_gcs(bucket: &str, properties: &Properties, retry: RetryConfig) -> Result<BucketClient> {
    let mut builder = map_properties(&GCS_KEYS, properties)
        .fold(GoogleCloudStorageBuilder::from_env(), |builder, (key, value)| builder.with_config(key, value));
    if let Some(token) = properties.get("gcs.oauth2.token") {
        builder =
            builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.clone() })));
    }
    let builder = builder.with_bucket_name(bucket).with_config(GcsKey::Client(ClientConfigKey::AllowHttp), "true");
    let store = builder.with_retry(retry).build().map_err(Error::invalid)?;
    let credentials = store.credentials().clone();
    let host = properties.get("gcs.service.host").cloned();
    Ok(BucketClient {
        store: Arc::new(store),
        provider: Provider::Gcs(Gcs { credentials, bucket: bucket.into(), host }),
    })
}

fn connect_azure(bucket: &str, properties: &Properties, retry: RetryConfig) -> Result<BucketClient> {
    let builder = map_properties(&AZURE_KEYS, properties)
        .fold(MicrosoftAzureBuilder::from_env(), |builder, (key, value)| builder.with_config(key, value));
    let configured_account = builder.get_config_value(&AzureKey::AccountName).unwrap_or_default();
    let (container, account) = bucket.split_once('@').unwrap_or((bucket, &configured_account));
    let builder = builder.with_container_name(container).with_account(account).with_allow_http(true);
    let store = builder.with_retry(retry).build().map_err(Error::invalid)?;
    let credentials = store.credentials().clone();
    let properties = properties.clone();
    let api = Azure {
        credentials,
        account: account.into(),
        container: container.into(),
        properties,
        account_response: Default::default(),
    };
    Ok(BucketClient { store: Arc::new(store), provider: Provider::Azure(api) })
}
