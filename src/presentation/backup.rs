//! Formats backup verification reports.

use crate::domain::text;
use crate::service::backup::BackupReport;

pub fn format_backup_report(report: &BackupReport) -> Vec<String> {
    let runs = text::format_count(report.runs, "run");
    let heading = match report.fault_count {
        0 => format!("All files of {runs} are there: {}.", report.size),
        count => format!(
            "{} in {runs}. `backup create --repair` copies again what the source still has.",
            text::format_count(count, "fault")
        ),
    };
    let contents_line = (report.compared + report.decoded > 0).then(|| {
        format!(
            "Equal to the source's: {}. Decoded without it: {}.",
            text::format_count(report.compared, "file"),
            text::format_number(report.decoded)
        )
    });
    [heading].into_iter().chain(contents_line).chain(report.faults.iter().cloned()).collect()
}
