//! Locations of files and directories on local disk and in object stores.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::str::FromStr;

use super::{Error, Result};

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: usize = 128;
/// The canonical form of the local file system's root.
const ROOT: &str = "file://";

/// A hash that represents a location in large sets.
pub type Digest = u128;

/// The storage type of a location, with aliases such as `s3a` normalized.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    File,
    S3,
    Gcs,
    Azure,
}

impl Scheme {
    fn prefix(self) -> &'static str {
        match self {
            Self::File => ROOT,
            Self::S3 => "s3://",
            Self::Gcs => "gs://",
            Self::Azure => "abfss://",
        }
    }
}

/// The location of a file or directory. It displays as written, and compares and hashes in canonical form.
///
/// The canonical form normalizes scheme aliases and repeated slashes only: `%`, `#` and case are preserved. A parsed
/// location is absolute and contains no `..`.
#[derive(Debug, Clone)]
pub struct Location {
    scheme: Scheme,
    canonical: String,
    /// Set only if it differs from the canonical form.
    original: Option<String>,
}

super::impl_string_serde!(Location);

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason: &str| Error::invalid(format!("the location {text:?} {reason}"));
        check_limits(text)?;
        let (alias, rest) = match text.split_once(':') {
            Some(split) if !text.starts_with('/') => split,
            _ => ("file", text),
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !text.starts_with('/') => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            _ => ("", rest),
        };
        let is_alias_of = |aliases: &[&str]| aliases.iter().any(|known| alias.eq_ignore_ascii_case(known));
        let (scheme, authority) = if is_alias_of(&["file", "local"]) {
            if !matches!(authority, "" | "localhost") || !(path.starts_with('/') || text == ROOT) {
                return Err(invalid("is not an absolute path"));
            }
            (Scheme::File, "")
        } else if is_alias_of(&["s3", "s3a", "s3n"]) {
            (Scheme::S3, authority)
        } else if is_alias_of(&["gs", "gcs"]) {
            (Scheme::Gcs, authority)
        } else if is_alias_of(&["abfss", "abfs", "wasbs", "wasb", "az"]) {
            // `container@account`: the blob and dfs hosts serve the same files.
            (Scheme::Azure, authority.split('.').next().unwrap_or_default())
        } else {
            return Err(invalid(
                "has a scheme that lakebin does not know (it knows file, s3, gs and abfss, and their aliases)",
            ));
        };
        if scheme != Scheme::File && matches!(authority, "" | "." | "..") {
            return Err(invalid("names no bucket"));
        }

        let mut canonical = String::with_capacity(text.len() + scheme.prefix().len());
        canonical.push_str(scheme.prefix());
        canonical.push_str(authority);
        if is_normalized(path) {
            canonical.push_str(path);
        } else {
            for segment in path.split('/') {
                match segment {
                    "" | "." => {}
                    ".." => return Err(invalid("contains `..`")),
                    _ => canonical.extend(["/", segment]),
                }
            }
        }

        let original = (canonical != text).then(|| text.to_owned());
        // Parent directories are stored in canonical form, which can be longer than the original.
        if original.is_some() {
            check_limits(&canonical)?;
        }
        Ok(Self { scheme, canonical, original })
    }
}

/// The fast path of parsing: nearly every path is normalized, and a table has millions.
fn is_normalized(path: &str) -> bool {
    path.starts_with('/') && !path.ends_with('/') && !path.contains("//") && !path.contains("/.")
}

fn check_limits(text: &str) -> Result<()> {
    if text.len() > MAX_BYTES || text.bytes().filter(|byte| *byte == b'/').count() > MAX_DEPTH {
        return Err(Error::invalid(format!(
            "a location is over the limit of {MAX_BYTES} bytes or {MAX_DEPTH} directories"
        )));
    }
    Ok(())
}

impl Location {
    pub fn from_path(path: &Path) -> Result<Self> {
        let text = path.to_str().ok_or_else(|| Error::invalid(format!("the path {path:?} is not UTF-8")))?;
        format!("file://{text}").parse()
    }

    fn with_canonical(&self, canonical: String) -> Self {
        // The canonical form omits the host, which identifies the account's Azure cloud.
        let original = self.azure_host().and_then(|host| {
            let (container, rest) = canonical.split_once('@')?;
            Some(format!("{container}@{host}{}", rest.find('/').map_or("", |slash| &rest[slash..])))
        });
        Self { scheme: self.scheme, canonical, original }
    }

    /// The storage account's full host name, if the location was written with one.
    pub fn azure_host(&self) -> Option<&str> {
        let original = self.original.as_deref().filter(|_| self.scheme == Scheme::Azure)?;
        let authority = original.split_once("://")?.1.split('/').next()?;
        Some(authority.split_once('@')?.1).filter(|host| host.contains('.'))
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn as_str(&self) -> &str {
        self.original.as_deref().unwrap_or(&self.canonical)
    }

    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The canonical bucket and path; the path is empty or starts with a slash.
    fn split_bucket_and_path(&self) -> (&str, &str) {
        let rest = &self.canonical[self.scheme.prefix().len()..];
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    }

    pub fn bucket(&self) -> &str {
        self.split_bucket_and_path().0
    }

    /// The root of the bucket or of the local file system.
    pub fn root(&self) -> Self {
        self.with_canonical(self.canonical[..self.canonical.len() - self.split_bucket_and_path().1.len()].to_owned())
    }

    /// The object's key exactly as written: on a bucket, `a//b` and `a/b` are different objects.
    pub fn key(&self) -> &str {
        let rest = self.as_str().split_once("://").map_or("", |(_, rest)| rest);
        rest.split_once('/').map_or("", |(_, key)| key)
    }

    pub fn path(&self) -> &Path {
        Path::new(match self.split_bucket_and_path().1 {
            "" => "/",
            path => path,
        })
    }

    pub fn file_name(&self) -> &str {
        self.split_bucket_and_path().1.rsplit('/').next().unwrap_or_default()
    }

    /// The canonical form of the parent directory.
    pub fn directory(&self) -> &str {
        match self.file_name() {
            "" => &self.canonical,
            name => &self.canonical[..self.canonical.len() - name.len() - 1],
        }
    }

    pub fn parent(&self) -> Self {
        self.with_canonical(self.directory().to_owned())
    }

    /// Appends `relative`, which must be normalized, and preserves the original form of the prefix.
    pub fn join(&self, relative: &str) -> Self {
        let original = self.original.as_ref().map(|text| format!("{}/{relative}", text.trim_end_matches('/')));
        Self { scheme: self.scheme, canonical: [&self.canonical, "/", relative].concat(), original }
    }

    /// The path of `other` relative to `self`, by whole segments. Empty if they are equal.
    pub fn get_relative_path<'a>(&self, other: &'a Self) -> Option<&'a str> {
        match other.canonical.strip_prefix(&self.canonical)? {
            "" => Some(""),
            rest => rest.strip_prefix('/'),
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.get_relative_path(other).is_some()
    }

    pub fn is_within(&self, directories: &[Self]) -> bool {
        directories.iter().any(|directory| directory.contains(self))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    pub fn digest(&self) -> Digest {
        xxhash_rust::xxh3::xxh3_128(self.canonical.as_bytes())
    }

    /// The location of this file in an entry's trash directory: `<trash>/<scheme>/<bucket>/<key>`.
    pub fn to_trash_location(&self, trash: &Self) -> Self {
        let (scheme, rest) = self.canonical.split_once("://").unwrap_or_default();
        trash.join(&format!("{scheme}/{}", rest.trim_start_matches('/')))
    }

    /// Maps a location in `trash` back to the original location. `None` for the entry's own metadata files.
    pub fn to_original_location(&self, trash: &Self) -> Option<Self> {
        match trash.get_relative_path(self)?.split_once('/')? {
            ("file", path) => format!("file:///{path}").parse().ok(),
            (scheme, rest) => format!("{scheme}://{rest}").parse().ok(),
        }
    }

    /// Removes from `directories` those that are nested in another.
    pub fn remove_nested(directories: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut directories: Vec<Self> = directories.into_iter().collect();
        directories.sort_by(|a, b| a.canonical.split('/').cmp(b.canonical.split('/')));
        directories.dedup_by(|next, previous| previous.contains(next));
        directories
    }
}

/// The directories that are covered by both `a` and `b`.
pub fn intersection(a: &[Location], b: &[Location]) -> Vec<Location> {
    let inner =
        a.iter().filter(|directory| directory.is_within(b)).chain(b.iter().filter(|directory| directory.is_within(a)));
    Location::remove_nested(inner.cloned())
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical.hash(state);
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_location(text: &str) -> Location {
        text.parse().unwrap()
    }

    #[test]
    fn aliases_compare_equal_and_print_as_written() {
        for (a, b) in [
            ("s3a://b/k", "s3://b/k/"),
            ("file:/x/y", "/x//y"),
            ("file:///x", "file://localhost/x"),
            ("wasbs://c@acct.blob.core.windows.net/k", "abfss://c@acct.dfs.core.windows.net/k"),
        ] {
            assert_eq!(parse_location(a), parse_location(b));
            assert_eq!(parse_location(a).to_string(), a);
        }
    }

    #[test]
    fn keys_are_not_percent_decoded() {
        assert_ne!(parse_location("s3://b/a%20b"), parse_location("s3://b/a b"));
        assert_eq!(parse_location("s3a://b/x=ä#1//%7E?").key(), "x=ä#1//%7E?");
    }

    #[test]
    fn containment_compares_whole_segments() {
        assert!(parse_location("s3://b/t").contains(&parse_location("s3a://b/t/data/1")));
        assert!(!parse_location("s3://b/t").contains(&parse_location("s3://b/t_2/data/1")));
        assert!(!parse_location("s3://b").contains(&parse_location("s3://b2/t")));
        assert_eq!(
            Location::remove_nested(["/t/data", "/t-2", "/t", "/t"].map(parse_location)),
            ["/t", "/t-2"].map(parse_location)
        );
    }

    #[test]
    fn invalid_locations_are_rejected() {
        for text in ["hdfs://n/x", "relative/x", "file://host/x", "s3:///k", "/a/../b", "", &"/a".repeat(200)] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
    }

    #[test]
    fn trash_path_maps_back_to_original_location() {
        let trash = parse_location("s3://b/wh/.Trash/abc");
        for text in ["/data/t/m.json", "s3a://b/wh/t/x=%23/1.parquet", "abfss://c@acct.dfs.core.windows.net/k"] {
            assert_eq!(
                parse_location(text).to_trash_location(&trash).to_original_location(&trash),
                Some(parse_location(text))
            );
        }
        assert_eq!(trash.join("receipt.json").to_original_location(&trash), None);
    }
}
