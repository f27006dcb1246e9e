//! Server-side copies into an S3 bucket, which can preserve the source's encryption key and storage class.

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;

use super::S3;
use super::encryption::{ALGORITHM_HEADER, Encryption, Headers, KMS_KEY_HEADER};
use super::s3::percent_encode_key;
use crate::domain::{Error, Location, Result};
use crate::net::{Http, HttpResponse, percent_encode};

/// Larger objects use a multipart copy: a single request could exceed the timeout, and S3 limits it to 5 GB.
const MAX_SINGLE_COPY_BYTES: u64 = 128 << 20;
const CONCURRENT_PARTS: usize = 4;
const BUCKET_KEY_HEADER: &str = "x-amz-server-side-encryption-bucket-key-enabled";
const STORAGE_CLASS_HEADER: &str = "x-amz-storage-class";

/// The object to copy.
pub struct CopySource<'a> {
    pub bucket: &'a S3,
    pub key: &'a str,
    pub version: Option<&'a str>,
    /// Whether the copy gets the source's encryption key and storage class. A backup gets those of its own catalog.
    pub preserves_attributes: bool,
}

fn borrow_headers(headers: &Headers) -> Vec<(&str, &str)> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

impl S3 {
    pub async fn copy_object(&self, source: &CopySource<'_>, to: &Location) -> Result<()> {
        let version = source.version.map(|id| format!("?versionId={}", percent_encode(id))).unwrap_or_default();
        let object = format!("{}{version}", percent_encode_key(source.key));
        let key_headers = source.bucket.encryption.build_key_headers("");
        let head = source
            .bucket
            .send_request(Method::HEAD, &object, &borrow_headers(&key_headers))
            .await?
            .error_for_status()?;
        let bytes = head.get_header("content-length").and_then(|length| length.parse().ok());
        let bytes: u64 = bytes.ok_or_else(|| Error::failed("the reply to HEAD has no content-length"))?;

        let attributes = self.build_attribute_headers(source.preserves_attributes.then_some(&head));
        let mut source_headers = source.bucket.encryption.build_key_headers("copy-source-");
        source_headers.push(("x-amz-copy-source".into(), format!("{}/{object}", source.bucket.bucket)));
        let key = percent_encode_key(to.key());
        if bytes <= MAX_SINGLE_COPY_BYTES {
            return self.send_copy_request(Method::PUT, &key, [attributes, source_headers].concat()).await.map(drop);
        }
        let upload_id = self.send_copy_request(Method::POST, &format!("{key}?uploads="), attributes).await?.upload_id;
        let upload = format!("{key}?uploadId={}", percent_encode(&upload_id));
        source_headers.extend(self.encryption.build_key_headers(""));
        let result = self.copy_parts(&upload, &source_headers, bytes).await;
        if result.is_err() {
            let _ = self.send_request(Method::DELETE, &upload, &[]).await;
        }
        result
    }

    /// S3 applies the bucket's default encryption and the standard storage class unless the request specifies others.
    fn build_attribute_headers(&self, source: Option<&HttpResponse>) -> Headers {
        let copy_header = |name: &str| Some((name.to_owned(), source?.get_header(name)?.to_owned()));
        let preserves_encryption = copy_header(KMS_KEY_HEADER).is_some() || matches!(self.encryption, Encryption::None);
        let mut headers = match preserves_encryption {
            true => [ALGORITHM_HEADER, KMS_KEY_HEADER, BUCKET_KEY_HEADER].into_iter().filter_map(copy_header).collect(),
            false => self.encryption.build_write_headers(),
        };
        headers.extend(copy_header(STORAGE_CLASS_HEADER));
        headers
    }

    async fn copy_parts(&self, upload: &str, headers: &Headers, bytes: u64) -> Result<()> {
        let part_bytes = MAX_SINGLE_COPY_BYTES.max(bytes / 9_000);
        let copy_part = async |number: u64| -> Result<String> {
            let range = format!("bytes={}-{}", (number - 1) * part_bytes, bytes.min(number * part_bytes) - 1);
            let mut headers = headers.clone();
            headers.push(("x-amz-copy-source-range".into(), range));
            let etag =
                self.send_copy_request(Method::PUT, &format!("{upload}&partNumber={number}"), headers).await?.e_tag;
            Ok(format!(
                "<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>",
                quick_xml::escape::escape(etag)
            ))
        };
        let parts: Vec<_> = (1..=bytes.div_ceil(part_bytes)).map(copy_part).collect();
        let parts: Vec<String> = stream::iter(parts).buffered(CONCURRENT_PARTS).try_collect().await?;
        let body = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts.concat());
        let url = format!("{}/{upload}", self.build_bucket_url(&self.bucket));
        let headers = self.encryption.build_key_headers("");
        let request = Http::build_request(Method::POST, &url, &borrow_headers(&headers), body)?;
        parse_copy_response(self.aws.send_signed("s3", request, true).await?).map(drop)
    }

    async fn send_copy_request(&self, method: Method, target: &str, mut headers: Headers) -> Result<CopyResponse> {
        headers.push(("content-length".into(), "0".into()));
        parse_copy_response(self.send_request(method, target, &borrow_headers(&headers)).await?)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct CopyResponse {
    upload_id: String,
    e_tag: String,
    code: Option<String>,
}

/// A copy that fails after it has started returns 200 with an error in the body.
fn parse_copy_response(response: HttpResponse) -> Result<CopyResponse> {
    let parsed = response.parse_xml::<CopyResponse>().ok();
    parsed.filter(|parsed| response.status.is_success() && parsed.code.is_none()).ok_or_else(|| response.to_error())
}
