//! Parallel listing of a large prefix. A plain listing is sequential, with 1,000 keys per request.

use std::collections::HashSet;

use futures::future::{BoxFuture, ready, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, Result};

const PAGE_SIZE: usize = 1_000;
const MAX_CONCURRENT_RANGES: usize = 32;
/// Up to this many subdirectories are split recursively instead of being grouped into ranges.
const MAX_DIRECTORIES_TO_RECURSE: usize = 4;

type ObjectFilter<'a> = &'a (dyn Fn(&ObjectMeta) -> bool + Sync);

/// `is_ordered` means that the store lists keys in lexicographic order and supports a start offset.
pub async fn list_objects(
    store: &dyn ObjectStore,
    prefix: &Path,
    is_ordered: bool,
    predicate: ObjectFilter<'_>,
) -> Result<Vec<ObjectMeta>> {
    if !is_ordered {
        return store.list(Some(prefix)).try_filter(|object| ready(predicate(object))).try_collect().await;
    }
    let first_page: Vec<ObjectMeta> = store.list(Some(prefix)).take(PAGE_SIZE).try_collect().await?;
    let Some(last_key) =
        first_page.last().filter(|_| first_page.len() == PAGE_SIZE).map(|object| object.location.clone())
    else {
        return Ok(first_page.into_iter().filter(predicate).collect());
    };
    let remaining = RemainingKeys { store, after: &last_key, predicate }.list_in_parallel(prefix.clone(), 3).await?;
    Ok(first_page.into_iter().filter(predicate).chain(remaining).collect())
}

/// The keys after the first page.
struct RemainingKeys<'a> {
    store: &'a dyn ObjectStore,
    after: &'a Path,
    predicate: ObjectFilter<'a>,
}

/// The exclusive upper bound of the keys in `directory`: `0` is the character after `/`.
fn get_upper_bound(directory: &Path) -> String {
    format!("{directory}0")
}

impl RemainingKeys<'_> {
    fn list_in_parallel(&self, prefix: Path, max_depth: u8) -> BoxFuture<'_, Result<Vec<ObjectMeta>>> {
        async move {
            let mut level = self.store.list_with_delimiter(Some(&prefix)).await?;
            level.common_prefixes.sort_by_cached_key(|directory| format!("{directory}/"));
            let listed_count = level
                .common_prefixes
                .partition_point(|directory| get_upper_bound(directory).as_str() <= self.after.as_ref());
            let parts = match &level.common_prefixes[listed_count..] {
                directories if level.common_prefixes.len() <= MAX_DIRECTORIES_TO_RECURSE && max_depth > 1 => {
                    try_join_all(
                        directories.iter().map(|directory| self.list_in_parallel(directory.clone(), max_depth - 1)),
                    )
                    .await?
                }
                // `listed_count` directories filled the first page, so a shorter range would waste most of a page.
                directories => {
                    let range_length =
                        directories.len().div_ceil(MAX_CONCURRENT_RANGES).max(listed_count * 9 / 10).max(1);
                    try_join_all(directories.chunks(range_length).map(|range| self.list_range(&prefix, range))).await?
                }
            };
            let direct_children =
                level.objects.into_iter().filter(|object| object.location > *self.after && (self.predicate)(object));
            Ok(direct_children.chain(parts.into_iter().flatten()).collect())
        }
        .boxed()
    }

    /// Lists adjacent `directories` in one sequential listing, so that the request count depends only on the key count.
    async fn list_range(&self, prefix: &Path, directories: &[Path]) -> Result<Vec<ObjectMeta>> {
        let expected_names: HashSet<_> = directories.iter().filter_map(Path::filename).collect();
        let depth = prefix.parts().count();
        let end = get_upper_bound(&directories[directories.len() - 1]);
        let range = self
            .store
            .list_with_offset(Some(prefix), self.after.max(&directories[0]))
            .try_take_while(|object| ready(Ok(object.location.as_ref() < end.as_str())));
        let is_expected = |key: &str| {
            key.split('/').nth(depth + 1).is_some()
                && key.split('/').nth(depth).is_some_and(|directory| expected_names.contains(directory))
        };
        range
            .try_filter(|object| ready(is_expected(object.location.as_ref()) && (self.predicate)(object)))
            .try_collect()
            .await
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn parallel_listing_returns_each_key_once() {
        let store = InMemory::new();
        let mut keys: Vec<String> = (0..3_000)
            .map(|index| format!("t/data/p={}{}/{index}", index % 70, ["", "-x", ".y", "0"][index % 4]))
            .collect();
        keys.extend(["t/top", "t/data/p=1", "t/data/p=1-", "t/metadata/a/b/c/d"].map(String::from));
        for key in keys.iter().map(String::as_str).chain(["t_2/data/x", "s"]) {
            store.put(&key.into(), "x".into()).await.unwrap();
        }
        let mut listed: Vec<String> = list_objects(&store, &"t".into(), true, &|_| true)
            .await
            .unwrap()
            .iter()
            .map(|object| object.location.to_string())
            .collect();
        listed.sort();
        keys.sort();
        assert_eq!(listed, keys);
    }
}
