//! AWS credentials and request signing: static keys or the default provider chain (environment, profiles, SSO, web
//! identity, instance role), optionally followed by assuming a role.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::region::DefaultRegionChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::CredentialProvider;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use tokio::sync::Mutex;

use super::{Http, HttpResponse};
use crate::domain::{Error, Properties, Result, root_cause};

pub const ROLE_ARN: &str = "s3.role-arn";
const REFRESH_MARGIN: Duration = Duration::from_secs(300);

/// An AWS identity and region, with a client that sends SigV4-signed requests.
#[derive(Clone)]
pub struct Aws {
    pub credentials: AwsCredentialProvider,
    pub region: String,
    http: Http,
}

impl Aws {
    /// Reads PyIceberg's properties for `service`, such as `s3.region`, or else the shared `client.region`.
    pub async fn load(service: &str, properties: &Properties) -> Result<Self> {
        let get_property =
            |name: &str| [service, "client"].iter().find_map(|prefix| properties.get(&format!("{prefix}.{name}")));
        let profile = get_property("profile-name");
        let access_key_id = get_property("access-key-id");
        let region = match get_property("region") {
            Some(region) => Some(Region::new(region.clone())),
            // The default chain would fall back to querying the instance metadata service.
            None if access_key_id.is_some() => {
                std::env::var("AWS_REGION").or(std::env::var("AWS_DEFAULT_REGION")).ok().map(Region::new)
            }
            None => {
                let chain =
                    profile.into_iter().fold(DefaultRegionChain::builder(), |chain, name| chain.profile_name(name));
                chain.build().region().await
            }
        };
        let region = region.unwrap_or(Region::new("us-east-1"));
        let mut provider = match (access_key_id, profile) {
            (Some(id), _) => {
                let missing_secret_error = || Error::invalid(format!("{service}.secret-access-key is not set"));
                let secret = get_property("secret-access-key").ok_or_else(missing_secret_error)?;
                let token = get_property("session-token");
                SharedCredentialsProvider::new(Credentials::new(id, secret, token.cloned(), None, "lakebin"))
            }
            // A named profile takes precedence over keys in the environment.
            (None, Some(name)) => {
                let config = ProviderConfig::default().with_region(Some(region.clone()));
                SharedCredentialsProvider::new(
                    ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build(),
                )
            }
            (None, None) => {
                SharedCredentialsProvider::new(DefaultCredentialsChain::builder().region(region.clone()).build().await)
            }
        };
        if let Some(role) = get_property("role-arn") {
            let config = aws_config::from_env().region(region.clone()).credentials_provider(provider);
            let config =
                properties.get("sts.endpoint").into_iter().fold(config, |config, url| config.endpoint_url(url));
            let role_provider =
                AssumeRoleProvider::builder(role).session_name("lakebin").configure(&config.load().await);
            provider = SharedCredentialsProvider::new(role_provider.build().await);
        }
        let credentials = Arc::new(RefreshingCredentialProvider {
            provider,
            role: get_property("role-arn").cloned(),
            current: Mutex::default(),
        });
        Ok(Self { credentials, region: region.to_string(), http: Http::new()? })
    }

    pub fn build_endpoint_url(&self, service: &str) -> String {
        let suffix = if self.region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{service}.{}.amazonaws.com{suffix}", self.region)
    }

    pub async fn send_signed(
        &self,
        service: &str,
        mut request: HttpRequest,
        is_idempotent: bool,
    ) -> Result<HttpResponse> {
        // A separate task, so that a future that is no longer polled cannot hold the credentials lock.
        let credentials = self.credentials.clone();
        let keys = tokio::spawn(async move { credentials.get_credential().await }).await?.map_err(Error::failed)?;
        AwsAuthorizer::new(&keys, service, &self.region).try_authorize(&mut request, None).map_err(Error::failed)?;
        self.http.send_with_retry(request, is_idempotent).await
    }
}

#[derive(Debug)]
struct RefreshingCredentialProvider {
    provider: SharedCredentialsProvider,
    role: Option<String>,
    current: Mutex<Option<Credentials>>,
}

#[async_trait]
impl CredentialProvider for RefreshingCredentialProvider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        let unexpired = current
            .take()
            .filter(|keys| keys.expiry().is_none_or(|expiry| expiry > SystemTime::now() + REFRESH_MARGIN));
        let keys = current.insert(match unexpired {
            Some(keys) => keys,
            None => self.provider.provide_credentials().await.map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: match &self.role {
                    Some(role) => format!("cannot assume the role {role}: {}", root_cause(&error)).into(),
                    None => {
                        format!("no AWS credentials ({}); set s3.access-key-id or sign in to AWS", root_cause(&error))
                            .into()
                    }
                },
            })?,
        });
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}
