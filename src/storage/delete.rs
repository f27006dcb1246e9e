//! File deletion. Reachability checks are the responsibility of the `gc` module.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;

use super::{RequestKind, Storage, disk, to_object_path};
use crate::domain::{Error, Location, Result, Scheme};

impl Storage {
    /// Deletes `files` and returns the failures, each with its error.
    pub(crate) async fn delete(&self, files: &[Location]) -> Result<Vec<(Location, Error)>> {
        let mut failures = Vec::new();
        for same_store in files.chunk_by(|a, b| a.scheme() == b.scheme() && a.bucket() == b.bucket()) {
            let mut allowed = Vec::new();
            for file in same_store {
                match self.run_interceptor(RequestKind::Delete, file).await {
                    Ok(()) => allowed.push(file.clone()),
                    Err(error) => failures.push((file.clone(), error)),
                }
            }
            failures.extend(match same_store[0].scheme() {
                Scheme::File => disk::delete_files(allowed).await?,
                _ => delete_objects(self.get_store(&same_store[0]).await?, allowed).await?,
            });
        }
        Ok(failures)
    }

    /// Fails unless every file was deleted or was already absent.
    pub(crate) async fn delete_all(&self, files: &[Location]) -> Result<()> {
        self.delete(files).await?.pop().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// A bulk request that fails entirely reports no keys, so every unconfirmed key counts as failed.
async fn delete_objects(store: Arc<dyn ObjectStore>, files: Vec<Location>) -> Result<Vec<(Location, Error)>> {
    let mut pending: HashMap<Path, Location> =
        files.into_iter().map(|file| Ok((to_object_path(&file)?, file))).collect::<Result<_>>()?;
    let mut results = store.delete_stream(stream::iter(pending.keys().cloned().map(Ok).collect::<Vec<_>>()).boxed());
    let mut cause = None;
    while let Some(result) = results.next().await {
        match result {
            Ok(path) => drop(pending.remove(&path)),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => cause = Some(error.to_string()),
        }
    }
    let Some(cause) = cause else { return Ok(Vec::new()) };
    Ok(pending
        .into_values()
        .map(|file| (file.clone(), Error::failed(format!("cannot delete {file}: {cause}"))))
        .collect())
}
