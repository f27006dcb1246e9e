//! The dialog and execution steps that flows share.

use std::str::FromStr;

use tokio::sync::{oneshot, watch};

use crate::domain::{Confirmation, Error, JobState, Outcome, Plan, Time, parse_time};
use crate::service::api::{Change, Destructive};
use crate::tui::hints;
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowError, FlowResult, Message, UiContext};
use crate::tui::views::render_job_results;
use crate::tui::widgets::{Block, Choice, Dialog, Text};

const CONFIRMATION_WORD: &str = "delete";

/// Parses an empty string as `None`.
pub struct OptionalInput<T>(pub Option<T>);

impl<T: FromStr> FromStr for OptionalInput<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

/// A time expression that is validated on input, so that the dialog can reject it, and resolved later.
pub struct TimeInput(String);

impl FromStr for TimeInput {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_time(text, chrono::Utc::now()).map(|_| Self(text.into()))
    }
}

impl TimeInput {
    /// Resolves the expression relative to the service's clock.
    pub fn resolve_time(&self, ui: &UiContext) -> Result<Time, Error> {
        parse_time(&self.0, ui.now())
    }
}

impl UiContext {
    async fn await_dialog<T>(&self, (dialog, receiver): (Dialog, oneshot::Receiver<T>)) -> FlowResult<T> {
        self.send_message(Message::OpenDialog(dialog));
        receiver.await.map_err(|_| FlowError::Cancelled)
    }

    pub fn show_notice(&self, title: &str, body: Vec<Block>) {
        self.send_message(Message::OpenDialog(Dialog::notice(title, body)));
    }

    /// Shows a menu with the first enabled item selected. Use it only where an accidental Enter is non-destructive.
    pub async fn select_option<T>(&self, title: &str, body: Vec<Block>, options: Vec<(Choice, T)>) -> FlowResult<T> {
        let (choices, mut values): (Vec<_>, Vec<_>) = options.into_iter().unzip();
        let cursor = choices.iter().position(|choice| choice.disabled_reason.is_none()).unwrap_or(0);
        Ok(values.swap_remove(self.select_index(title, body, choices, cursor).await?))
    }

    pub async fn select_index(
        &self,
        title: &str,
        body: Vec<Block>,
        choices: Vec<Choice>,
        cursor: usize,
    ) -> FlowResult<usize> {
        let searchable = choices.len() > 14;
        self.await_dialog(Dialog::notice(title, body).with_menu(choices, cursor, searchable)).await
    }

    /// Shows a menu with an additional `Cancel` item, which is selected initially.
    pub async fn select_or_cancel<T>(&self, title: &str, body: Vec<Block>, options: Vec<(Choice, T)>) -> FlowResult<T> {
        let (mut choices, values): (Vec<_>, Vec<_>) = options.into_iter().unzip();
        choices.insert(0, Choice::new("Cancel", "Change nothing"));
        let index = self
            .await_dialog(Dialog::notice(title, body).with_style(TextStyle::Warning).with_menu(choices, 0, false))
            .await?;
        index.checked_sub(1).and_then(|index| values.into_iter().nth(index)).ok_or(FlowError::Cancelled)
    }

    pub async fn confirm_action(&self, title: &str, body: Vec<Block>, confirm_label: &str) -> FlowResult {
        self.await_dialog(Dialog::notice(title, body).with_buttons(confirm_label)).await
    }

    /// Prompts until the input parses as `T`.
    pub async fn prompt_value<T: FromStr<Err: std::fmt::Display>>(
        &self,
        title: &str,
        prompt_text: &str,
        initial_value: &str,
    ) -> FlowResult<T> {
        let validator: fn(&str) -> Option<String> = |text| text.parse::<T>().err().map(|error| error.to_string());
        let text = self
            .await_dialog(Dialog::notice(title, vec![Block::plain(prompt_text)]).with_field(initial_value, validator))
            .await?;
        Ok(text.parse().map_err(|error: T::Err| Error::invalid(error.to_string()))?)
    }

    pub async fn run_change<C: Change>(&self, change: C) -> FlowResult {
        self.report_outcome(self.client.run_change(change).await?);
        Ok(())
    }

    /// Shows the plan for `request` and, if the user confirms, applies it with that plan's digest.
    pub async fn run_destructive<D: Destructive>(&self, request: D, confirm_label: &str) -> FlowResult {
        let plan = self.client.create_plan(request.clone()).await?;
        self.confirm_and_apply(request, plan, confirm_label).await.map(|outcome| self.report_outcome(outcome))
    }

    pub async fn confirm_and_apply<D: Destructive>(
        &self,
        request: D,
        plan: Plan,
        confirm_label: &str,
    ) -> FlowResult<Outcome> {
        self.confirm_plan(&plan, confirm_label).await?;
        Ok(self.client.apply_plan(request, Confirmation::Digest(plan.digest)).await?)
    }

    async fn confirm_plan(&self, plan: &Plan, confirm_label: &str) -> FlowResult {
        let mut body: Vec<Block> = plan.notes.iter().map(|note| Block::plain(note.to_string())).collect();
        if plan.permanent {
            body.insert(
                0,
                Block::styled(
                    format!("This cannot be undone: {}. Type {CONFIRMATION_WORD} to go on.", plan.size),
                    TextStyle::Error,
                ),
            );
        }
        body.extend(
            (!plan.permanent && plan.items.len() > 1 && plan.size.files > 0)
                .then(|| Block::styled(format!("In all: {}.", plan.size), TextStyle::Bold)),
        );
        if !plan.items.is_empty() {
            let rows = plan.items.iter().map(|item| {
                vec![
                    Text::styled(&item.name, TextStyle::Bold),
                    item.size_text().into(),
                    Text::styled(item.detail.to_string(), TextStyle::Dim),
                ]
            });
            body.extend([Block::blank_line(), Block::Grid(rows.collect())]);
        }
        if plan.needs_no_confirmation {
            Ok(())
        } else if plan.permanent {
            let validator = |text: &str| {
                (text != CONFIRMATION_WORD).then(|| format!("Type {CONFIRMATION_WORD} to go on, or press Esc."))
            };
            self.await_dialog(
                Dialog::notice(plan.title.to_string(), body).with_style(TextStyle::Error).with_field("", validator),
            )
            .await
            .map(drop)
        } else {
            self.confirm_action(&plan.title.to_string(), body, confirm_label).await
        }
    }

    /// Displays `outcome`, or the progress of its job. Closing the progress dialog does not cancel the job.
    pub fn report_outcome(&self, outcome: Outcome) {
        self.send_message(Message::DataChanged);
        let message = hints::format_message(&outcome.message);
        let Some(job_id) = outcome.job else { return self.show_toast(TextStyle::Success, message) };
        let heading: Vec<Block> = message.lines().map(Block::plain).collect();
        let (progress_sender, body) = watch::channel(heading.clone());
        let ui = self.clone();
        self.send_message(Message::OpenDialog(Dialog::with_live_body("Progress", body)));
        tokio::spawn(async move {
            let completion = ui.client.wait_for_job(&job_id, |report| {
                let _ = progress_sender.send([heading.clone(), render_job_results(report)].concat());
                ui.request_redraw();
            });
            match completion.await {
                Ok(_) if !progress_sender.is_closed() => {}
                Ok(report) => ui.show_toast(
                    if report.job.state == JobState::Done { TextStyle::Success } else { TextStyle::Error },
                    format!("The job has ended. {}", report.job.note),
                ),
                Err(error) => ui.show_toast(TextStyle::Error, hints::format_error(&error)),
            }
            ui.send_message(Message::DataChanged);
        });
    }
}
