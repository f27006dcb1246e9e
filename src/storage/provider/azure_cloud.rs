//! The endpoints of the Azure cloud that a location's host belongs to.

use crate::domain::{Error, Properties, Result};

const PUBLIC_CLOUD_ENDPOINTS: (&str, &str) = ("https://login.microsoftonline.com", "https://management.azure.com");
/// Each storage domain with its authority and Resource Manager endpoints.
const CLOUDS: [(&str, (&str, &str)); 5] = [
    (".core.windows.net", PUBLIC_CLOUD_ENDPOINTS),
    (".storage.azure.net", PUBLIC_CLOUD_ENDPOINTS),
    (".fabric.microsoft.com", PUBLIC_CLOUD_ENDPOINTS),
    (".core.chinacloudapi.cn", ("https://login.chinacloudapi.cn", "https://management.chinacloudapi.cn")),
    (".core.usgovcloudapi.net", ("https://login.microsoftonline.us", "https://management.usgovcloudapi.net")),
];

/// Adds the endpoints of `host` that `properties` lacks. Table metadata can reference any host, so credentials are sent
/// only to Azure's own domains or to the configured endpoint.
pub fn add_cloud_endpoints(properties: &mut Properties, host: &str) -> Result<()> {
    let host = host.to_lowercase();
    let is_host_name = host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
    let Some((_, (authority, management))) = CLOUDS.iter().find(|(domain, _)| is_host_name && host.ends_with(domain))
    else {
        return match properties.contains_key("adls.endpoint") {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "the host {host} is in no Azure cloud that lakebin knows; set adls.endpoint"
            ))),
        };
    };
    let endpoint = format!("https://{}", host.replacen(".dfs.", ".blob.", 1));
    properties.entry("adls.endpoint".into()).or_insert(endpoint);
    if (*authority, *management) != PUBLIC_CLOUD_ENDPOINTS {
        properties.entry("adls.authority-host".into()).or_insert((*authority).into());
        properties.entry("adls.management-endpoint".into()).or_insert((*management).into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Location;

    fn resolve_endpoints(location: &str) -> Result<Properties> {
        // The host must be preserved in derived locations.
        let root = location.parse::<Location>()?.parent().root().join("other");
        let mut properties = Properties::new();
        add_cloud_endpoints(&mut properties, root.azure_host().unwrap()).map(|()| properties)
    }

    #[test]
    fn endpoints_follow_the_location_host() {
        let china = resolve_endpoints("abfss://lake@acme.dfs.core.chinacloudapi.cn/sales/orders").unwrap();
        assert_eq!(china["adls.endpoint"], "https://acme.blob.core.chinacloudapi.cn");
        assert_eq!(china["adls.authority-host"], "https://login.chinacloudapi.cn");
        let one_lake = resolve_endpoints("abfss://sales@onelake.dfs.fabric.microsoft.com/lake/Tables/orders").unwrap();
        assert_eq!(one_lake["adls.endpoint"], "https://onelake.blob.fabric.microsoft.com");
    }

    #[test]
    fn unknown_hosts_get_no_credentials() {
        assert!(resolve_endpoints("abfss://lake@acme.example.com/orders").is_err());
        assert!(resolve_endpoints("abfss://lake@acme.example.com#.core.windows.net/orders").is_err());
    }
}
