//! The Recycle Bin Configurations dialog.

use crate::domain::{Period, Rule};
use crate::presentation;
use crate::service::recycle_bin::{BinStatus, Configure, Disable, Exclude, Rebuild, RuleChange, Status};
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::{Block, Choice};

const TITLE: &str = "Recycle Bin Configurations";

/// The items of the configuration menu.
enum Setting {
    Retention(Option<Period>),
    AddRule,
    RemoveRule,
    Disable,
    Rebuild,
    Exclusions,
}

pub async fn configure_bin(ui: UiContext, catalog: String) -> FlowResult {
    let bin = ui.run_query(Status { catalog: catalog.clone() }).await?;
    let mut body = vec![Block::styled(
        format!("{catalog}: {}", presentation::format_bin_status(&bin)),
        if bin.enabled { TextStyle::Plain } else { TextStyle::Warning },
    )];
    body.extend((1..).zip(&bin.rules).map(|(position, rule)| {
        Block::plain(format!("Rule {position}: {} is kept for {}", rule.pattern, rule.period.to_long_string()))
    }));
    body.extend(bin.excluded.iter().map(|target| {
        Block::styled(format!("Deletions go on without {target} where it cannot be read"), TextStyle::Warning)
    }));
    let base_request = Configure { catalog: catalog.clone(), enable: true, ..Configure::default() };
    match ui.select_option(TITLE, body, build_menu_options(&bin)).await? {
        Setting::Retention(period) => {
            let period = match period {
                Some(period) => period,
                None => {
                    ui.prompt_value(TITLE, "How long to keep entries, from one minute up, such as 36h or 90d:", "")
                        .await?
                }
            };
            ui.run_destructive(Configure { retention: Some(period), ..base_request }, "Enable").await
        }
        Setting::AddRule => {
            let pattern = ui
                .prompt_value("Add a rule", "Which names? * stands for anything, as in *__dbt_tmp or staging.*", "")
                .await?;
            let period = ui.prompt_value("Add a rule", &format!("How long to keep {pattern}:"), "1d").await?;
            let position = if bin.rules.is_empty() {
                1
            } else {
                ui.prompt_value(
                    "Add a rule",
                    "Its place in the order; the first rule that matches applies:",
                    &(bin.rules.len() + 1).to_string(),
                )
                .await?
            };
            ui.run_destructive(
                Configure {
                    rule: Some(RuleChange::Add { rule: Rule { pattern, period }, position: Some(position) }),
                    ..base_request
                },
                "Add",
            )
            .await
        }
        Setting::RemoveRule => {
            let rules = bin
                .rules
                .into_iter()
                .map(|rule| (Choice::new(rule.pattern.to_string(), rule.period.to_long_string()), rule.pattern));
            let pattern = ui.select_or_cancel("Remove a rule", Vec::new(), rules.collect()).await?;
            ui.run_destructive(Configure { rule: Some(RuleChange::Remove { pattern }), ..base_request }, "Remove").await
        }
        Setting::Disable => ui.run_destructive(Disable { catalog }, "Disable").await,
        Setting::Rebuild => ui.run_change(Rebuild { catalog }).await,
        Setting::Exclusions => edit_exclusions(&ui, bin).await,
    }
}

fn build_menu_options(bin: &BinStatus) -> Vec<(Choice, Setting)> {
    let label_prefix = if bin.enabled { "Keep" } else { "Enable, and keep" };
    let build_preset = |period: Period| {
        let hint = if bin.retention == Some(period) { "as now" } else { "" };
        (
            Choice::new(format!("{label_prefix} entries for {}", period.to_long_string()), hint),
            Setting::Retention(Some(period)),
        )
    };
    let mut options: Vec<_> = [7, 15, 30].map(Period::days).map(build_preset).into();
    // List the current retention first, so that an accidental Enter changes nothing.
    if let Some(current_retention) = bin.retention {
        options.retain(|(choice, _)| choice.hint.is_empty());
        options.insert(0, build_preset(current_retention));
    }
    let build_bin_choice = |label, hint| Choice::new(label, hint).disable_if(!bin.enabled, "The bin is off");
    options.extend([
        (Choice::new(format!("{label_prefix} entries for…"), "Any duration"), Setting::Retention(None)),
        (build_bin_choice("Add a rule…", "Keep some names for less time"), Setting::AddRule),
        (build_bin_choice("Remove a rule…", "").disable_if(bin.rules.is_empty(), "There is none"), Setting::RemoveRule),
        (
            build_bin_choice("Disable the bin", "Drops become permanent")
                .disable_if(bin.entries > 0, "Only when it is empty"),
            Setting::Disable,
        ),
        (Choice::new("Rebuild from receipts", "After the state database was lost"), Setting::Rebuild),
        (Choice::new("Exclusions…", "Unblock deletions"), Setting::Exclusions),
    ]);
    options
}

async fn edit_exclusions(ui: &UiContext, bin: BinStatus) -> FlowResult {
    let mut options = vec![(Choice::new("Exclude a catalog, table or entry…", ""), None)];
    options.extend(
        bin.excluded.into_iter().map(|target| (Choice::new(format!("Wait for {target} again"), ""), Some(target))),
    );
    let description = "A deletion stops when a catalog, table or entry cannot be read, because it might need the files. Excluding it lets deletions go on, and files that only it needs can then be lost.";
    let exclude = match ui.select_or_cancel("Exclusions", vec![Block::plain(description)], options).await? {
        Some(target) => Exclude { target: target.parse()?, on: false },
        None => Exclude {
            target: ui.prompt_value("Exclude", "A catalog, catalog.database.table, or an entry's id:", "").await?,
            on: true,
        },
    };
    ui.run_change(exclude).await
}
