//! S3 server-side encryption, configured by Iceberg's `s3.sse.*` properties.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use object_store::aws::AmazonS3Builder;

use crate::domain::{Error, Properties, Result};

pub const ALGORITHM_HEADER: &str = "x-amz-server-side-encryption";
pub const KMS_KEY_HEADER: &str = "x-amz-server-side-encryption-aws-kms-key-id";

/// HTTP headers as (name, value).
pub type Headers = Vec<(String, String)>;

/// The server-side encryption mode for objects that lakebin writes.
#[derive(Clone)]
pub enum Encryption {
    /// The bucket's default applies.
    None,
    /// S3 or KMS manages the key. `algorithm` is the value of [`ALGORITHM_HEADER`].
    Managed { algorithm: &'static str, kms_key: Option<String> },
    /// SSE-C, with the key in base64.
    Customer { key: String, key_md5: String },
}

impl Encryption {
    pub fn from_properties(properties: &Properties) -> Result<Self> {
        let key = properties.get("s3.sse.key").cloned();
        Ok(match properties.get("s3.sse.type").map_or("none".into(), |kind| kind.trim().to_lowercase()).as_str() {
            "none" => Self::None,
            "s3" => Self::Managed { algorithm: "AES256", kms_key: None },
            "kms" => Self::Managed { algorithm: "aws:kms", kms_key: key },
            "dsse-kms" => Self::Managed { algorithm: "aws:kms:dsse", kms_key: key },
            "custom" => {
                let invalid = || Error::invalid("s3.sse.type = \"custom\" needs s3.sse.key, an AES-256 key in base64");
                let key = key.ok_or_else(invalid)?;
                let key_md5 = BASE64_STANDARD.encode(Md5::digest(BASE64_STANDARD.decode(&key).map_err(|_| invalid())?));
                Self::Customer { key, key_md5 }
            }
            other => {
                return Err(Error::invalid(format!(
                    "s3.sse.type is {other:?}; expected none, s3, kms, dsse-kms or custom"
                )));
            }
        })
    }

    pub fn configure_builder(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let set = |builder: AmazonS3Builder, key: &str, value: &str| {
            Ok::<_, Error>(builder.with_config(key.parse().map_err(Error::failed)?, value))
        };
        match self {
            Self::None => Ok(builder),
            Self::Managed { algorithm, kms_key } => {
                let builder = set(builder, "aws_server_side_encryption", algorithm)?;
                kms_key.iter().try_fold(builder, |builder, key| set(builder, "aws_sse_kms_key_id", key))
            }
            Self::Customer { key, .. } => Ok(builder.with_ssec_encryption(key)),
        }
    }

    /// The encryption headers for a request that creates an object.
    pub fn build_write_headers(&self) -> Headers {
        let Self::Managed { algorithm, kms_key } = self else { return self.build_key_headers("") };
        let key = kms_key.iter().map(|key| (KMS_KEY_HEADER.to_owned(), key.clone()));
        key.chain([(ALGORITHM_HEADER.into(), (*algorithm).into())]).collect()
    }

    /// SSE-C requires its key in every request. `header_prefix` is `copy-source-` for the source of a copy.
    pub fn build_key_headers(&self, header_prefix: &str) -> Headers {
        let Self::Customer { key, key_md5 } = self else { return Vec::new() };
        let to_header = |(name, value): (&str, &str)| {
            (format!("x-amz-{header_prefix}server-side-encryption-customer-{name}"), value.into())
        };
        [("algorithm", "AES256"), ("key", key), ("key-md5", key_md5)].map(to_header).into()
    }
}
