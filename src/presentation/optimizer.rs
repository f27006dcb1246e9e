//! Formats optimizer settings and runs.

use crate::domain::{Optimizer, OptimizerRun, text};

pub fn format_optimizer_settings(optimizer: &Optimizer) -> String {
    let settings = &optimizer.settings;
    let parts = [
        settings.target.as_ref().map(|target| format!("to {target}")),
        Some(format!("every {}", optimizer.interval())),
        settings.history.then(|| "with history".into()),
        settings.older_than.map(|age| format!("older than {age}")),
        settings.retain_last.map(|count| format!("keeps {count}")),
        settings.location.as_ref().map(|location| format!("in {location}")),
        settings.identity.as_ref().map(|identity| format!("as {identity}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn format_run_result(run: &OptimizerRun) -> String {
    let entry = run.entry.as_ref().map(|id| format!(", entry {id}")).unwrap_or_default();
    run.error.clone().unwrap_or(format!(
        "{} in {}{entry}",
        run.size,
        text::format_duration(run.ended_at - run.started_at)
    ))
}
