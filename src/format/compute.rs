//! Runs CPU-bound decoding on rayon's thread pool, so that it uses all cores and does not block request handling.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use crate::domain::{Error, Result};

/// One thread per core: more would only increase the number of decompressed files in memory.
pub fn get_worker_count() -> usize {
    rayon::current_num_threads()
}

/// Starts `function` immediately, whether or not the result is awaited. A panic in `function` becomes an error.
pub fn spawn_compute<T: Send + 'static>(
    function: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, receiver) = oneshot::channel();
    // rayon aborts the process if a spawned task panics.
    rayon::spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(function)))));
    async {
        receiver.await.map_err(Error::failed)?.unwrap_or_else(|payload| {
            let message =
                payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
            Err(Error::failed(format!("the decoding task panicked: {}", message.unwrap_or("no message"))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn panic_becomes_an_error() {
        let error = spawn_compute::<()>(|| panic!("invalid length")).await.unwrap_err();
        assert_eq!(error.message, "the decoding task panicked: invalid length");
        assert_eq!(spawn_compute(|| Ok(1)).await.unwrap(), 1);
    }
}
