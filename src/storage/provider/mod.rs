//! Provider APIs for what `object_store` does not cover: bucket settings, object versions and cross-bucket copies.

mod azure;
mod azure_cloud;
mod azure_undelete;
mod encryption;
mod gcs;
mod s3;
mod s3_copy;
mod s3_settings;
mod settings;

pub use azure::Azure;
pub use azure_cloud::add_cloud_endpoints;
pub use encryption::Encryption;
pub use gcs::Gcs;
pub use s3::S3;
pub use s3_copy::CopySource;
pub use settings::{BucketSettings, DeletePolicy, LifecycleRule, Replica, SettingResult};

use crate::domain::{Error, Location, Result};

/// The provider-specific client of a bucket.
pub enum Provider {
    Disk,
    S3(S3),
    Azure(Azure),
    Gcs(Gcs),
}

/// A deleted path that a provider's undelete command must restore.
#[derive(PartialEq, Eq, Hash, Clone)]
pub enum MissingPath {
    /// A file or, with a hierarchical namespace, a directory.
    Path(Location),
    /// All former contents of a directory, used when no metadata lists the files.
    DirectoryContents(Location),
}

impl MissingPath {
    pub fn location(&self) -> &Location {
        let (Self::Path(location) | Self::DirectoryContents(location)) = self;
        location
    }
}

/// Joins `words` into a shell command line, quoting each as needed.
fn join_shell_words(words: &[&[&str]]) -> Result<String> {
    shlex::try_join(words.concat()).map_err(Error::failed)
}
