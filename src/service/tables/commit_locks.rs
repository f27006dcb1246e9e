//! Serializes this process's commits to one table, so that they do not waste metadata files.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};

use crate::domain::Name;

const STRIPE_COUNT: usize = 256;

/// Striped per-table mutexes. Stripes are locked in ascending order, so transactions cannot deadlock.
pub struct CommitLocks {
    stripes: Vec<Mutex<()>>,
    hasher: RandomState,
}

impl Default for CommitLocks {
    fn default() -> Self {
        Self { stripes: (0..STRIPE_COUNT).map(|_| Mutex::new(())).collect(), hasher: RandomState::new() }
    }
}

impl CommitLocks {
    pub fn lock_tables<'a>(
        &'a self,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> impl Future<Output = Vec<MutexGuard<'a, ()>>> + Send {
        let stripes: BTreeSet<usize> =
            names.into_iter().map(|name| self.hasher.hash_one(name) as usize % STRIPE_COUNT).collect();
        async move {
            let mut guards = Vec::new();
            for stripe in stripes {
                guards.push(self.stripes[stripe].lock().await);
            }
            guards
        }
    }
}
