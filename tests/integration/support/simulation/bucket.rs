//! An S3 server on loopback for one bucket. It has no rename, and a copy gets a new modification time.
//!
//! An object's key is the absolute path of the file that stores its current version, so the oracle can read it from
//! disk. Noncurrent versions and delete markers are in memory. Signatures are not checked, and a listing has one page.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use lakebin::domain::Clock;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use quick_xml::escape::escape;
use serde::Deserialize;
use tokio::net::TcpListener;
use walkdir::WalkDir;

use super::oracle::files::BUCKET_NAME;

type Parameters = HashMap<String, String>;

#[derive(Clone)]
struct Version {
    /// Unique for a key, since it is also the version id. Responses truncate it to seconds, as S3 does.
    modified: DateTime<Utc>,
    /// `None` for a delete marker.
    content: Option<Bytes>,
}

struct Bucket {
    root: PathBuf,
    clock: Clock,
    is_versioned: bool,
    last_write_time: DateTime<Utc>,
    /// The noncurrent versions and delete markers of each key, oldest first.
    history: BTreeMap<String, Vec<Version>>,
}

/// Serves the files under `root` until the runtime ends, and returns the endpoint's URL. `clock` dates the writes.
pub async fn start_bucket(root: &Path, clock: Clock, is_versioned: bool) -> String {
    let bucket =
        Bucket { root: root.to_owned(), last_write_time: clock.now(), clock, is_versioned, history: BTreeMap::new() };
    let bucket = Arc::new(Mutex::new(bucket));
    let handler = move |method: Method, uri: Uri, Query(query): Query<Parameters>, headers: HeaderMap, body: Bytes| {
        std::future::ready(bucket.lock().handle_request(method, uri.path(), &query, &headers, body))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
    endpoint
}

impl Version {
    fn get_id(&self) -> String {
        self.modified.timestamp_nanos_opt().unwrap().to_string()
    }

    fn build_xml_fields(&self, key: &str) -> String {
        let size = self.content.as_ref().map(|content| format!("<Size>{}</Size>", content.len())).unwrap_or_default();
        format!("<Key>{}</Key><LastModified>{}</LastModified>{size}", escape(key), self.modified.format("%FT%T.000Z"))
    }
}

impl Bucket {
    fn handle_request(
        &mut self,
        method: Method,
        path: &str,
        query: &Parameters,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Response {
        let Some(key) = parse_key(path) else { return build_error(StatusCode::FORBIDDEN, "AccessDenied") };
        let version_id = query.get("versionId").map(String::as_str);
        match method {
            Method::HEAD if key.is_empty() => StatusCode::OK.into_response(),
            Method::GET if query.contains_key("list-type") => self.list_objects(query).into_response(),
            Method::GET if query.contains_key("versions") => self.list_versions(query).into_response(),
            Method::GET if query.contains_key("versioning") => {
                let status = if self.is_versioned { "<Status>Enabled</Status>" } else { "" };
                format!("<VersioningConfiguration>{status}</VersioningConfiguration>").into_response()
            }
            Method::POST if query.contains_key("delete") => self.delete_objects(&body).into_response(),
            _ if !self.contains_key(&key) => build_error(StatusCode::FORBIDDEN, "AccessDenied"),
            Method::GET | Method::HEAD => self.get_object(&key, version_id, headers),
            Method::PUT => self.put_object(&key, headers, body),
            Method::DELETE => {
                match version_id {
                    Some(version_id) => self.delete_version(&key, version_id),
                    None => self.delete_object(&key),
                }
                StatusCode::NO_CONTENT.into_response()
            }
            _ => build_error(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed"),
        }
    }

    fn contains_key(&self, key: &str) -> bool {
        get_path(key).starts_with(&self.root) && !key.split('/').any(|segment| segment == "..")
    }

    fn get_object(&self, key: &str, version_id: Option<&str>, headers: &HeaderMap) -> Response {
        let Some(version @ Version { content: Some(content), .. }) = &self.find_version(key, version_id) else {
            return build_error(StatusCode::NOT_FOUND, "NoSuchKey");
        };
        let object_headers = [
            (header::LAST_MODIFIED, version.modified.format("%a, %d %b %Y %T GMT").to_string()),
            (header::ETAG, version.get_id()),
        ];
        let Some(range) = headers.get(header::RANGE) else { return (object_headers, content.clone()).into_response() };
        let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
        let first: usize = first.parse().unwrap();
        let last = last.parse().unwrap_or(usize::MAX).min(content.len() - 1);
        let range_header = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", content.len()))];
        (StatusCode::PARTIAL_CONTENT, object_headers, range_header, content.slice(first..=last)).into_response()
    }

    fn put_object(&mut self, key: &str, headers: &HeaderMap, body: Bytes) -> Response {
        if headers.contains_key(header::IF_NONE_MATCH) && get_path(key).is_file() {
            return build_error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
        }
        let copy_source = headers.get("x-amz-copy-source").map(|source| source.to_str().unwrap());
        let content = copy_source.map_or(Some(body), |source| self.read_copy_source(source));
        if content.is_none() {
            return build_error(StatusCode::NOT_FOUND, "NoSuchKey");
        }
        let etag = self.add_version(key, content);
        let result = copy_source.map(|_| format!("<CopyObjectResult><ETag>{etag}</ETag></CopyObjectResult>"));
        ([(header::ETAG, etag)], result.unwrap_or_default()).into_response()
    }

    fn read_copy_source(&self, source: &str) -> Option<Bytes> {
        let (path, version_id) = source.split_once("?versionId=").map_or((source, None), |(path, id)| (path, Some(id)));
        self.find_version(&parse_key(path).filter(|key| self.contains_key(key))?, version_id)?.content
    }

    fn delete_objects(&mut self, body: &[u8]) -> String {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Request {
            object: Vec<Object>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Object {
            key: String,
        }
        let mut results = String::new();
        for Object { key } in quick_xml::de::from_reader::<_, Request>(body).unwrap().object {
            assert!(self.contains_key(&key), "the key {key:?} is outside the bucket's root");
            self.delete_object(&key);
            results += &format!("<Deleted><Key>{}</Key></Deleted>", escape(&key));
        }
        format!("<DeleteResult>{results}</DeleteResult>")
    }

    fn delete_object(&mut self, key: &str) {
        // A key with a trailing slash is a directory marker, and no simulated engine writes one.
        if !key.ends_with('/') {
            self.add_version(key, None);
        }
    }

    fn delete_version(&mut self, key: &str, version_id: &str) {
        let mut versions = self.list_key_versions(key);
        versions.retain(|version| version.get_id() != version_id);
        self.store_versions(key, versions);
    }

    /// Returns the new version's id.
    fn add_version(&mut self, key: &str, content: Option<Bytes>) -> String {
        self.last_write_time = self.clock.now().max(self.last_write_time + TimeDelta::microseconds(1));
        let version = Version { modified: self.last_write_time, content };
        let version_id = version.get_id();
        let mut versions = if self.is_versioned { self.list_key_versions(key) } else { Vec::new() };
        versions.push(version);
        self.store_versions(key, versions);
        version_id
    }

    /// Writes the last of `versions` to disk, or removes the file if that is a delete marker.
    fn store_versions(&mut self, key: &str, mut versions: Vec<Version>) {
        let path = get_path(key);
        if let Some(Version { modified, content: Some(content) }) = versions.pop_if(|last| last.content.is_some()) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, content).unwrap();
            File::open(&path).unwrap().set_modified(SystemTime::from(modified)).unwrap();
        } else if fs::remove_file(&path).is_ok() {
            // `remove_dir` fails at the first directory that is not empty.
            let _ = path.ancestors().skip(1).take_while(|parent| *parent != self.root).try_for_each(fs::remove_dir);
        }
        if self.is_versioned {
            self.history.insert(key.into(), versions);
        }
    }

    fn find_version(&self, key: &str, version_id: Option<&str>) -> Option<Version> {
        match version_id {
            Some(id) => self.list_key_versions(key).into_iter().find(|version| version.get_id() == id),
            None => read_current_version(key),
        }
    }

    /// Oldest first.
    fn list_key_versions(&self, key: &str) -> Vec<Version> {
        self.history.get(key).into_iter().flatten().cloned().chain(read_current_version(key)).collect()
    }

    fn list_current_keys(&self, prefix: &str) -> BTreeSet<String> {
        let directory = prefix.rsplit_once('/').map(|(directory, _)| directory).filter(|key| self.contains_key(key));
        let files = WalkDir::new(directory.map_or(self.root.clone(), get_path)).into_iter().flatten();
        let keys =
            files.filter(|file| file.file_type().is_file()).map(|file| file.path().to_str().unwrap()[1..].into());
        keys.filter(|key: &String| key.starts_with(prefix)).collect()
    }

    fn list_objects(&self, query: &Parameters) -> String {
        let prefix = query.get("prefix").map_or("", String::as_str);
        let mut contents = String::new();
        let mut common_prefixes = BTreeSet::new();
        for key in self.list_current_keys(prefix).iter().filter(|key| Some(*key) > query.get("start-after")) {
            if let Some(index) = key[prefix.len()..].find('/').filter(|_| query.contains_key("delimiter")) {
                let directory = escape(&key[..=prefix.len() + index]);
                common_prefixes.insert(format!("<CommonPrefixes><Prefix>{directory}</Prefix></CommonPrefixes>"));
            } else if let Some(version) = read_current_version(key) {
                contents += &format!("<Contents>{}</Contents>", version.build_xml_fields(key));
            }
        }
        format!("<ListBucketResult>{contents}{}</ListBucketResult>", String::from_iter(common_prefixes))
    }

    fn list_versions(&self, query: &Parameters) -> String {
        let prefix = query.get("prefix").map_or("", String::as_str);
        let mut keys = self.list_current_keys(prefix);
        keys.extend(self.history.keys().filter(|key| key.starts_with(prefix)).cloned());
        let mut elements = String::new();
        for key in keys {
            for (index, version) in self.list_key_versions(&key).iter().rev().enumerate() {
                let tag = if version.content.is_some() { "Version" } else { "DeleteMarker" };
                let id = if self.is_versioned { version.get_id() } else { "null".into() };
                let fields = version.build_xml_fields(&key);
                let is_latest = index == 0;
                elements +=
                    &format!("<{tag}>{fields}<VersionId>{id}</VersionId><IsLatest>{is_latest}</IsLatest></{tag}>");
            }
        }
        format!("<ListVersionsResult><IsTruncated>false</IsTruncated>{elements}</ListVersionsResult>")
    }
}

/// Returns the key in a URL path of the form `/bucket/key`.
fn parse_key(path: &str) -> Option<String> {
    let key = path.trim_start_matches('/').strip_prefix(BUCKET_NAME)?.trim_start_matches('/');
    Some(percent_decode_str(key).decode_utf8_lossy().into_owned())
}

fn get_path(key: &str) -> PathBuf {
    Path::new("/").join(key)
}

fn read_current_version(key: &str) -> Option<Version> {
    let path = get_path(key);
    let content = fs::read(&path).ok()?;
    Some(Version { modified: path.metadata().ok()?.modified().ok()?.into(), content: Some(content.into()) })
}

fn build_error(status: StatusCode, code: &str) -> Response {
    (status, format!("<Error><Code>{code}</Code></Error>")).into_response()
}
