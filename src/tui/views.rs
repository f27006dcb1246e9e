//! Rendering functions that screens and flows share.

use crate::domain::{JobState, OperationStatus, text};
use crate::format::{Rows, Version};
use crate::service::jobs::JobReport;
use crate::tui::theme::TextStyle;
use crate::tui::widgets::{Block, Text, render_progress_bar};

pub fn render_preview(preview: &Rows) -> Vec<Block> {
    let render_cell =
        |cell: &Option<String>| cell.as_ref().map_or_else(|| Text::styled("null", TextStyle::Dim), Text::from);
    let row_count_line =
        Block::styled(format!("{} shown", text::format_count(preview.rows.len() as u64, "row")), TextStyle::Dim);
    vec![
        Block::table(&preview.columns, preview.rows.iter().map(|row| row.iter().map(render_cell).collect())),
        row_count_line,
    ]
}

/// Plots the row count of `versions` (newest first) from oldest to newest, and highlights `selected_index`.
pub fn render_row_count_chart(versions: &[Version], selected_index: usize) -> Block {
    Block::BarChart(
        versions.iter().rev().map(|version| version.rows.unwrap_or(0)).collect(),
        versions.len().saturating_sub(selected_index + 1),
    )
}

/// Renders a job's progress and its per-item results, unsuccessful items first.
pub fn render_job_results(report: &JobReport) -> Vec<Block> {
    let job = &report.job;
    let (style, state) = match job.state {
        JobState::Running => (TextStyle::Accent, format!("{} of {} · {}", job.done, job.total, job.note)),
        JobState::Done => (TextStyle::Success, format!("Finished. {}", job.note)),
        JobState::Failed => (TextStyle::Error, format!("Not all done. {}", job.note)),
        JobState::Cancelled => (TextStyle::Warning, format!("Cancelled. {}", job.note)),
    };
    let mut blocks = vec![
        Block::Line(
            render_progress_bar(job.done as f64 / job.total.max(1) as f64, 16, style).append(" ").append(state),
        ),
        Block::blank_line(),
    ];
    let (succeeded, unsuccessful): (Vec<_>, Vec<_>) =
        report.results.iter().partition(|result| result.status == OperationStatus::Done);
    blocks.extend(
        unsuccessful
            .iter()
            .map(|result| Block::styled(format!("✗ {}: {}", result.name, result.message), TextStyle::Warning)),
    );
    blocks.extend(succeeded.iter().map(|result| Block::plain(format!("✓ {}: {}", result.name, result.message))));
    blocks
}
