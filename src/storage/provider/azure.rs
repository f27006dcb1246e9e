//! Reads an Azure storage account's settings.

use http::Method;
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{BucketSettings, Replica};
use crate::domain::{Error, Period, Properties, Result};
use crate::net::{Http, HttpResponse, percent_encode};

/// A client for the Azure APIs of one container that `object_store` does not cover.
pub struct Azure {
    pub credentials: AzureCredentialProvider,
    pub account: String,
    pub container: String,
    pub properties: Properties,
    pub account_response: OnceCell<HttpResponse>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceProperties {
    delete_retention_policy: Option<Retention>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Retention {
    enabled: bool,
    days: Option<u64>,
}

impl Azure {
    pub async fn fetch_settings(&self) -> BucketSettings {
        let (service, sku, management) = futures::join!(
            self.send_get("?restype=service&comp=properties"),
            self.get_account_header("x-ms-sku-name"),
            self.fetch_management_properties(),
        );
        let soft_delete = service.and_then(|response| response.parse_xml()).map(|service: ServiceProperties| {
            service.delete_retention_policy.filter(|policy| policy.enabled)?.days.map(Period::days)
        });
        let replicas = sku.map(|sku| {
            let destination = format!("the paired region ({sku})");
            let is_geo_redundant = sku.ends_with("GRS") || sku.ends_with("GZRS");
            is_geo_redundant
                .then(|| Replica { prefix: String::new(), destination, in_other_region: Some(true) })
                .into_iter()
                .collect()
        });
        let get_retention = |name: &str| {
            let days = |policy: &Value| policy["days"].as_u64().filter(|_| policy["enabled"] == true).map(Period::days);
            Some(management.as_ref().map(|service| days(&service[name])).map_err(Error::clone))
        };
        BucketSettings {
            account: Some(format!("Azure {}", self.account)),
            // Disabled versioning is not reported, since soft delete gives the same protection.
            versioning: management
                .as_ref()
                .is_ok_and(|service| service["isVersioningEnabled"] == true)
                .then_some(Ok(true)),
            soft_delete: Some(soft_delete),
            container_soft_delete: get_retention("containerDeleteRetentionPolicy"),
            point_in_time_restore: get_retention("restorePolicy"),
            is_hierarchical: Some(self.is_hierarchical().await),
            replicas: Some(replicas),
            ..BucketSettings::default()
        }
    }

    pub(super) fn get_endpoint(&self) -> String {
        self.properties
            .get("adls.endpoint")
            .map_or(format!("https://{}.blob.core.windows.net", self.account), |url| url.trim_end_matches('/').into())
    }

    pub async fn is_hierarchical(&self) -> Result<bool> {
        Ok(self.get_account_header("x-ms-is-hns-enabled").await?.eq_ignore_ascii_case("true"))
    }

    async fn get_account_header(&self, name: &str) -> Result<&str> {
        let response =
            self.account_response.get_or_try_init(|| self.send_get("?restype=account&comp=properties")).await?;
        response.get_header(name).ok_or_else(|| Error::failed(format!("the answer has no {name}")))
    }

    async fn send_get(&self, query: &str) -> Result<HttpResponse> {
        let mut request = Http::build_request(Method::GET, &format!("{}/{query}", self.get_endpoint()), &[], "")?;
        let credential = self.credentials.get_credential().await.map_err(Error::failed)?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request).map_err(Error::failed)?;
        Http::new()?.send_with_retry(request, true).await?.error_for_status()
    }

    /// Fetches the blob service properties that only Azure Resource Manager exposes. Requires a service principal.
    pub(super) async fn fetch_management_properties(&self) -> Result<Value> {
        let get_property = |name: &str| {
            let missing_error =
                || Error::invalid(format!("only the Resource Manager tells it, and adls.{name} is not set"));
            self.properties.get(&format!("adls.{name}")).map(String::as_str).ok_or_else(missing_error)
        };
        let subscription = percent_encode(get_property("subscription-id")?);
        let group = percent_encode(get_property("resource-group")?);
        let management_endpoint = get_property("management-endpoint").unwrap_or("https://management.azure.com");
        let authority = get_property("authority-host").unwrap_or("https://login.microsoftonline.com");
        let fields = [
            ("grant_type", "client_credentials"),
            ("client_id", get_property("client-id")?),
            ("client_secret", get_property("client-secret")?),
            ("scope", &format!("{management_endpoint}/.default")),
        ];
        let http = Http::new()?;
        let token_request = Http::build_form_request(
            &format!("{authority}/{}/oauth2/v2.0/token", percent_encode(get_property("tenant-id")?)),
            &fields,
        )?;
        let token_response: Value =
            http.send_with_retry(token_request, true).await?.error_for_status()?.parse_json()?;
        let bearer = format!("Bearer {}", token_response["access_token"].as_str().unwrap_or_default());
        let url = format!(
            "{management_endpoint}/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Storage/storageAccounts/{}/blobServices/default?api-version=2023-05-01",
            percent_encode(&self.account)
        );
        let response = http
            .send_with_retry(Http::build_request(Method::GET, &url, &[("authorization", &bearer)], "")?, true)
            .await?;
        Ok(response.error_for_status()?.parse_json::<Value>()?["properties"].take())
    }
}
