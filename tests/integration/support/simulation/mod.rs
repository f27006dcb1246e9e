//! The simulation harness. `model` computes the expected state after a step, `executor` runs the step on a
//! `TestLake`, `oracle` reads the result, and `harness` compares the two.

mod bucket;
mod comparison;
pub mod database;
mod direct_access;
pub mod engines;
pub mod executor;
pub mod fixture;
pub mod generator;
pub mod harness;
pub mod leaks;
pub mod model;
mod oracle;
mod outcomes;
mod position_deletes;
pub mod step;
pub mod step_groups;
pub mod store;

/// Returns whether `LAKEBIN_PROOF=long` requests every case instead of a sample.
pub fn is_long_run() -> bool {
    std::env::var("LAKEBIN_PROOF").is_ok_and(|value| value == "long")
}

/// Returns all `items` in a long run, and otherwise every `stride`th item from `offset`.
pub fn sample_cases<T>(items: impl IntoIterator<Item = T>, offset: usize, stride: usize) -> Vec<T> {
    let (offset, stride) = if is_long_run() { (0, 1) } else { (offset % stride, stride) };
    items.into_iter().skip(offset).step_by(stride).collect()
}
