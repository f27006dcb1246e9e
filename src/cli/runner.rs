//! The steps that all commands share: confirmation, execution, progress and output.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use super::args::GlobalFlags;
use super::list_file::ListFile;
use super::{output, prompt};
use crate::client::Client;
use crate::domain::text::{self, escape_control_characters};
use crate::domain::{
    Confirmation, Error, Hint, JobId, JobKind, JobState, OperationStatus, Outcome, Plan, Result, Size,
};
use crate::service::api::{Change, Destructive, Query};
use crate::service::jobs::JobReport;

/// Runs operations on `client` according to the global `--json`, `--yes` and `--dry-run` flags.
pub struct CommandRunner {
    pub client: Client,
    pub flags: GlobalFlags,
}

impl CommandRunner {
    pub fn print_value<T: Serialize>(&self, value: &T, format_text: impl FnOnce(&T) -> String) {
        if self.flags.json { output::print_json(value) } else { output::print_stdout(&format_text(value)) }
    }

    pub async fn print_query<Q: Query>(
        &self,
        query: Q,
        format_text: impl FnOnce(&Q::Response) -> String,
    ) -> Result<()> {
        self.print_value(&await_with_spinner(self.client.run_query(query)).await?, format_text);
        Ok(())
    }

    pub async fn run_change<C: Change>(&self, change: C) -> Result<()> {
        if self.flags.dry_run {
            return Err(Error::invalid("this command has no plan, so it has no --dry-run. Nothing was changed"));
        }
        self.report_outcome(await_with_spinner(self.client.run_change(change)).await?).await
    }

    pub async fn run_destructive<D: Destructive>(&self, request: D) -> Result<()> {
        self.run_destructive_with_list(request, None).await
    }

    pub async fn run_destructive_with_list<D: Destructive>(
        &self,
        request: D,
        list_file: Option<ListFile>,
    ) -> Result<()> {
        self.run_destructive_with_outcome(request, list_file).await.map(drop)
    }

    /// Plans, confirms and applies `request`, and writes the affected locations to `list_file`. Returns `None` for a
    /// dry run.
    pub async fn run_destructive_with_outcome<D: Destructive>(
        &self,
        request: D,
        list_file: Option<ListFile>,
    ) -> Result<Option<Outcome>> {
        let write_list = |locations: Vec<String>| list_file.map_or(Ok(()), |file| file.write_locations(&locations));
        if self.flags.dry_run {
            let mut plan = await_with_spinner(self.client.create_plan(request)).await?;
            write_list(std::mem::take(&mut plan.locations))?;
            self.print_value(&plan, |plan| {
                output::format_plan(plan)
                    + &plan.commands.iter().map(|command| format!("{command}\n")).collect::<String>()
                    + "This was a dry run; nothing was changed."
            });
            return Ok(None);
        }
        let confirmation = match self.flags.yes {
            true => Confirmation::Force,
            false => confirm_plan(await_with_spinner(self.client.create_plan(request.clone())).await?)?,
        };
        let mut outcome = await_with_spinner(self.client.apply_plan(request, confirmation)).await?;
        // The plan is applied, so its outcome is reported even if the list cannot be written.
        let write_result = write_list(std::mem::take(&mut outcome.locations));
        self.report_outcome(outcome.clone()).await?;
        write_result.map(|()| Some(outcome))
    }

    /// Prints `outcome` after its job ends. Fails if the job was cancelled or any of its items did not succeed.
    async fn report_outcome(&self, outcome: Outcome) -> Result<()> {
        if !outcome.commands.is_empty() {
            // Print only the commands to stdout, so that they can be piped to a shell.
            self.print_value(&outcome, |outcome| outcome.commands.join("\n"));
            return Err(Error::refused(outcome.message.to_string()));
        }
        let Some(job) = &outcome.job else {
            let format_token = |token: &String| format!("\nThe token, shown only this once: {token}");
            self.print_value(&outcome, |outcome| {
                outcome.message.to_string() + &outcome.token.as_ref().map(format_token).unwrap_or_default()
            });
            return Ok(());
        };
        let report =
            self.follow_job(job).await.map_err(|error| error.with_hint(Hint::ShowJob { job_id: job.clone() }))?;
        let size: Size = if matches!(report.job.kind, JobKind::MoveToTrash | JobKind::Retain) {
            outcome.size
        } else {
            report.results.iter().map(|result| result.size).sum()
        };
        let mut value = json!(Outcome { size, ..outcome.clone() });
        value["results"] = json!(report.results);
        self.print_value(&value, |_| format!("{}\n{}", outcome.message, format_job_results(&report)));

        let unsuccessful: Vec<_> =
            report.results.iter().filter(|result| result.status != OperationStatus::Done).collect();
        let Some(first_unsuccessful) = unsuccessful.first() else {
            return if report.job.state == JobState::Cancelled {
                Err(Error::failed(format!("the job was cancelled; {}", report.job.note)))
            } else {
                Ok(())
            };
        };
        let message = format!(
            "{} of {} not done. {}: {}",
            unsuccessful.len(),
            text::format_count(report.job.total, report.job.kind.item_noun()),
            first_unsuccessful.name,
            first_unsuccessful.message
        );
        Err(if unsuccessful.iter().all(|result| result.status == OperationStatus::Refused) {
            Error::refused(message)
        } else {
            Error::failed(message)
        })
    }

    async fn follow_job(&self, job_id: &JobId) -> Result<JobReport> {
        let progress_bar = ProgressBar::new(1).with_style(
            ProgressStyle::with_template("{progress_bar:24} {pos}/{len} {wide_msg}").map_err(Error::failed)?,
        );
        let report = self.client.wait_for_job(job_id, |report| {
            progress_bar.set_length(report.job.total);
            progress_bar.set_position(report.job.done);
            progress_bar.set_message(escape_control_characters(&report.job.note).into_owned());
        });
        let report = report.await;
        progress_bar.finish_and_clear();
        report
    }

    /// Waits for in-process background tasks, which exiting would abort.
    pub async fn wait_for_tasks(&self) {
        if let Client::Local(session) = &self.client {
            session.service.wait_for_tasks().await;
        }
    }
}

pub fn format_job_results(report: &JobReport) -> String {
    let rows = report.results.iter().map(|result| {
        vec![format!("  {}", result.entry), result.name.clone(), result.status.to_string(), result.message.clone()]
    });
    output::format_table::<&str>(&[], rows)
}

/// Awaits `future`, and shows a spinner if it takes longer than 400 ms.
pub async fn await_with_spinner<T>(future: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message("Working…");
    let start_spinner = async {
        tokio::time::sleep(Duration::from_millis(400)).await;
        spinner.enable_steady_tick(Duration::from_millis(100));
        std::future::pending().await
    };
    let result = tokio::select! { result = future => result, never = start_spinner => never };
    spinner.finish_and_clear();
    result
}

fn confirm_plan(plan: Plan) -> Result<Confirmation> {
    if !plan.needs_no_confirmation {
        output::print_stderr(&output::format_plan(&plan));
        if !prompt::is_interactive() {
            return Err(Error::refused(
                "this needs confirmation, and there is no terminal to ask on. Nothing was changed; pass --yes to go on",
            ));
        }
        let is_confirmed = if plan.permanent {
            prompt::read_line("This cannot be undone. Type `delete` to go on", "")? == "delete"
        } else {
            prompt::read_yes_no("Go on?", false)?
        };
        if !is_confirmed {
            return Err(prompt::build_cancelled_error());
        }
    }
    Ok(Confirmation::Digest(plan.digest))
}
