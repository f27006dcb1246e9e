//! Accepts JWTs from the configured OpenID Connect issuer, and maps their groups to grants.

use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::config::OidcConfig;
use crate::domain::{Caller, Error, ErrorKind, Result};
use crate::service::Service;

/// A key that the issuer revokes is rejected after at most this duration, if the issuer is reachable.
const KEY_CACHE_TTL: Duration = Duration::from_secs(600);
/// How long after `KEY_CACHE_TTL` the cached keys stay valid while every refresh fails.
const STALE_KEY_GRACE_PERIOD: Duration = Duration::from_secs(3600);
/// Rate-limits the key fetches that tokens with unknown key ids trigger.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(10);

/// Validates JWTs against the issuer's published keys, which it caches.
pub struct Verifier {
    config: OidcConfig,
    http: reqwest::Client,
    keys: Mutex<KeyCache>,
}

#[derive(Default)]
struct KeyCache {
    set: Vec<Jwk>,
    fetched_at: Option<Instant>,
    attempted_at: Option<Instant>,
}

impl KeyCache {
    /// Returns the key `id`, or the first key if `id` is `None`. Returns `None` once the grace period has ended.
    fn find_key(&self, id: Option<&str>, now: Instant) -> Option<&Jwk> {
        let is_valid = is_within(self.fetched_at, KEY_CACHE_TTL + STALE_KEY_GRACE_PERIOD, now);
        self.set.iter().find(|key| is_valid && (id.is_none() || key.common.key_id.as_deref() == id))
    }

    fn should_refresh(&self, id: Option<&str>, now: Instant) -> bool {
        let is_hit = is_within(self.fetched_at, KEY_CACHE_TTL, now) && self.find_key(id, now).is_some();
        !is_hit && !is_within(self.attempted_at, MIN_FETCH_INTERVAL, now)
    }
}

fn is_within(start: Option<Instant>, duration: Duration, now: Instant) -> bool {
    start.is_some_and(|start| now < start + duration)
}

impl Verifier {
    pub fn new(config: OidcConfig) -> Result<Self> {
        let http = reqwest::Client::builder().timeout(Duration::from_secs(5)).build().map_err(Error::failed)?;
        Ok(Self { config, http, keys: Mutex::default() })
    }

    pub async fn verify_token(&self, token: &str, service: &Service) -> Result<Caller> {
        let header = jsonwebtoken::decode_header(token).map_err(build_invalid_token_error)?;
        // `jsonwebtoken` checks that the algorithm matches the key's family.
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.config.issuer]);
        validation.set_audience(&[&self.config.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let claims =
            jsonwebtoken::decode::<Value>(token, &self.get_decoding_key(header.kid.as_deref()).await?, &validation)
                .map_err(build_invalid_token_error)?
                .claims;

        let get_claim = |configured: &Option<String>, default| {
            let name = configured.as_deref().unwrap_or(default);
            claims.get(name).unwrap_or_else(|| name.split('.').fold(&claims, |value, key| &value[key]))
        };
        let name = get_claim(&self.config.user_claim, "sub")
            .as_str()
            .ok_or_else(|| build_invalid_token_error("it names no user"))?;
        let groups = get_claim(&self.config.groups_claim, "groups");
        let groups: Vec<&str> = groups
            .as_array()
            .map_or(std::slice::from_ref(groups), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str)
            .collect();
        let admin = self.config.admin_groups.iter().any(|group| groups.contains(&group.as_str()));
        let access = groups
            .iter()
            .filter_map(|group| self.config.groups.get(*group))
            .flatten()
            .map(|(name, access)| (name, *access))
            .collect();
        service.build_external_caller(name.to_owned(), admin, access).await
    }

    async fn get_decoding_key(&self, id: Option<&str>) -> Result<DecodingKey> {
        let mut keys = self.keys.lock().await;
        if keys.should_refresh(id, Instant::now()) {
            keys.attempted_at = Some(Instant::now());
            match self.fetch_keys().await {
                Ok(set) => (keys.set, keys.fetched_at) = (set, keys.attempted_at),
                Err(error) => tracing::warn!(%error, "cannot fetch the issuer's keys"),
            }
        }
        let key = keys
            .find_key(id, Instant::now())
            .ok_or_else(|| build_invalid_token_error("the issuer has no such key, or cannot be reached"))?;
        DecodingKey::from_jwk(key).map_err(build_invalid_token_error)
    }

    async fn fetch_keys(&self) -> reqwest::Result<Vec<Jwk>> {
        let fetch_json = async |url: &str| self.http.get(url).send().await?.error_for_status()?.json::<Value>().await;
        let discovery =
            fetch_json(&format!("{}/.well-known/openid-configuration", self.config.issuer.trim_end_matches('/')))
                .await?;
        let jwks = fetch_json(discovery["jwks_uri"].as_str().unwrap_or_default()).await?;
        let keys = jwks["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok());
        // Anyone who can read a published symmetric key can sign with it.
        Ok(keys.filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))).collect())
    }
}

fn build_invalid_token_error(reason: impl std::fmt::Display) -> Error {
    ErrorKind::Unauthenticated.with_message(format!("the token is not valid: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_keys_expire_one_hour_after_their_refresh_time() {
        let key = serde_json::json!({"kty": "OKP", "crv": "Ed25519", "kid": "k1", "x": "AAAA"});
        let fetched_at = Instant::now();
        let cache = KeyCache {
            set: vec![serde_json::from_value(key).unwrap()],
            fetched_at: Some(fetched_at),
            attempted_at: Some(fetched_at),
        };
        for (age_minutes, should_refresh, is_valid) in
            [(9, false, true), (10, true, true), (69, true, true), (70, true, false)]
        {
            let now = fetched_at + Duration::from_mins(age_minutes);
            for id in [Some("k1"), None] {
                assert_eq!(cache.should_refresh(id, now), should_refresh, "{id:?} after {age_minutes} minutes");
                assert_eq!(cache.find_key(id, now).is_some(), is_valid, "{id:?} after {age_minutes} minutes");
            }
        }
    }
}
