//! Symbolic link resolution for local paths.

use std::collections::HashMap;

use crate::domain::{Digest, Location, Scheme};

/// Resolves symbolic links, so that two paths to one local file compare equal.
///
/// It caches each directory and never invalidates the cache, so use an instance for a single operation only.
#[derive(Default)]
pub struct SymlinkResolver {
    /// The canonical location of each visited directory; `None` if it is already canonical.
    directory_cache: HashMap<String, Option<Location>>,
}

impl SymlinkResolver {
    /// Resolves every symbolic link in `location`. Components that do not exist are unchanged.
    pub fn canonicalize(&mut self, location: &Location) -> Location {
        let resolved = self.canonicalize_parent(location).unwrap_or_else(|| location.clone());
        resolve_symlink(&resolved).unwrap_or(resolved)
    }

    pub fn canonicalize_all<'a>(&mut self, locations: impl IntoIterator<Item = &'a Location>) -> Vec<Location> {
        locations.into_iter().map(|location| self.canonicalize(location)).collect()
    }

    pub fn is_symlink(location: &Location) -> bool {
        location.scheme() == Scheme::File && location.path().is_symlink()
    }

    /// The digest of `file` with its parent canonicalized. Cheaper than [`Self::canonicalize`]: the file is not
    /// accessed.
    pub fn compute_digest(&mut self, file: &Location) -> Digest {
        self.canonicalize_parent(file).map_or_else(|| file.digest(), |canonical| canonical.digest())
    }

    /// Resolves symbolic links in the ancestors of `location`. `None` if there are none.
    pub fn canonicalize_parent(&mut self, location: &Location) -> Option<Location> {
        if location.scheme() != Scheme::File || location.file_name().is_empty() {
            return None;
        }
        if !self.directory_cache.contains_key(location.directory()) {
            let directory = location.parent();
            let canonical = self.canonicalize(&directory);
            self.directory_cache.insert(location.directory().to_owned(), (canonical != directory).then_some(canonical));
        }
        self.directory_cache[location.directory()].as_ref().map(|canonical| canonical.join(location.file_name()))
    }
}

fn resolve_symlink(link: &Location) -> Option<Location> {
    if !SymlinkResolver::is_symlink(link) {
        return None;
    }
    Location::from_path(&link.path().canonicalize().ok()?).ok()
}
