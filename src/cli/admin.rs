//! The `lakebin database`, `user`, `job` and `audit` commands.

use clap::Subcommand;

use super::output;
use super::runner::{CommandRunner, format_job_results};
use crate::domain::{Access, AuditRecord, Error, Job, JobId, Name, Result, User, text};
use crate::presentation;
use crate::service::api::ListCatalogs;
use crate::service::audit_log::ListAudit;
use crate::service::auth::{AddUser, GrantAccess, ListUsers, RemoveUser, ReplaceToken, RevokeAccess};
use crate::service::jobs::{CancelJob, ListJobs, ShowJob};
use crate::service::recycle_bin::DropDatabase;
use crate::service::tables::{CreateDatabase, ListDatabases};

/// The subcommands of `lakebin database`.
#[derive(Subcommand)]
pub enum DatabaseCommand {
    /// List the databases of one catalog or of all
    List { catalog: Option<String> },
    /// Create a database
    Create { name: Name },
    /// Drop a database into the bin
    Drop {
        name: Name,
        /// Drop its tables and views too; they are recovered along with it
        #[arg(long)]
        cascade: bool,
    },
}

impl DatabaseCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::List { catalog } => {
                let catalogs = match catalog {
                    Some(catalog) => vec![catalog],
                    None => runner
                        .client
                        .run_query(ListCatalogs::default())
                        .await?
                        .into_iter()
                        .map(|row| row.bin.catalog)
                        .collect(),
                };
                let mut databases = Vec::new();
                let mut result = Ok(());
                for catalog in catalogs {
                    match runner.client.run_query(ListDatabases { catalog }).await {
                        Ok(rows) => databases.extend(rows),
                        Err(error) => result = Err(error),
                    }
                }
                runner.print_value(&databases, |rows| {
                    output::format_table(
                        &["NAME", "YOUR ROLE"],
                        rows.iter().map(|row| vec![row.name.to_string(), row.role.to_string()]),
                    )
                });
                result
            }
            Self::Create { name } => runner.run_change(CreateDatabase { name, properties: Default::default() }).await,
            Self::Drop { name, cascade } => runner.run_destructive(DropDatabase { name, cascade }).await,
        }
    }
}

/// The subcommands of `lakebin user`.
#[derive(Subcommand)]
pub enum UserCommand {
    /// List the users and their grants
    List,
    /// Add a user and print their token
    Add {
        name: String,
        /// With every right
        #[arg(long)]
        admin: bool,
    },
    /// Revoke a user's token and print a new one
    Token { name: String },
    /// Remove a user, with their token and grants
    Remove { name: String },
    /// Let a user read or edit a database
    Grant {
        user: String,
        #[arg(value_name = "read|edit", value_parser = |text: &str| text.parse::<Access>().map_err(|_| "expected read or edit"))]
        access: Access,
        #[arg(value_name = "CATALOG.DB")]
        database: Name,
    },
    /// Take away a user's access to a database
    Revoke {
        user: String,
        /// The database, optionally after `read` or `edit` as in `grant`
        #[arg(required = true, num_args = 1..=2, value_name = "CATALOG.DB")]
        database: Vec<String>,
    },
}

impl UserCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::List => {
                let format_row = |user: &User| vec![user.name.clone(), presentation::format_user_access(user)];
                runner
                    .print_query(ListUsers {}, |users| {
                        output::format_table(&["NAME", "ACCESS"], users.iter().map(format_row))
                    })
                    .await
            }
            Self::Add { name, admin } => runner.run_change(AddUser { user: name, admin }).await,
            Self::Token { name } => runner.run_change(ReplaceToken { user: name }).await,
            Self::Remove { name } => runner.run_change(RemoveUser { user: name }).await,
            Self::Grant { user, access, database } => runner.run_change(GrantAccess { user, access, database }).await,
            Self::Revoke { user, database } => match database.as_slice() {
                [access, _] if access.parse::<Access>().is_err() => {
                    Err(Error::invalid("revoke takes one database at a time"))
                }
                arguments => {
                    runner.run_change(RevokeAccess { user, database: arguments[arguments.len() - 1].parse()? }).await
                }
            },
        }
    }
}

/// The subcommands of `lakebin job`.
#[derive(Subcommand)]
pub enum JobCommand {
    /// List recent jobs
    List,
    /// Show what a job did to each entry
    Show { id: JobId },
    /// Stop a job after its current entry
    Cancel { id: JobId },
}

impl JobCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        let header = ["ID", "WORK", "STATE", "STARTED", "BY", ""];
        let format_row = |job: &Job| {
            vec![
                job.id.to_string(),
                job.kind.to_string(),
                job.state.to_string(),
                text::format_local_time(job.started_at),
                job.started_by.clone(),
                job.note.clone(),
            ]
        };
        match self {
            Self::List => {
                runner.print_query(ListJobs {}, |jobs| output::format_table(&header, jobs.iter().map(format_row))).await
            }
            Self::Show { id } => {
                runner
                    .print_query(ShowJob { id, skip: 0 }, |report| {
                        output::format_table(&header, [format_row(&report.job)]) + &format_job_results(report)
                    })
                    .await
            }
            Self::Cancel { id } => runner.run_change(CancelJob { id }).await,
        }
    }
}

pub async fn show_audit_log(limit: u32, runner: &CommandRunner) -> Result<()> {
    let mut records = Vec::new();
    let mut after = None;
    while records.len() < limit as usize {
        let page = runner.client.run_query(ListAudit { after, limit: Some(limit - records.len() as u32) }).await?;
        records.extend(page.items);
        let Some(next_cursor) = page.next else { break };
        after = Some(next_cursor);
    }
    let format_row = |record: &AuditRecord| {
        vec![
            text::format_local_time(record.at),
            record.actor.clone(),
            record.action.clone(),
            record.subject.clone(),
            record.status.to_string(),
            record.detail.clone(),
        ]
    };
    runner.print_value(&records, |records| {
        output::format_table(&["WHEN", "WHO", "ACTION", "SUBJECT", "RESULT", "DETAIL"], records.iter().map(format_row))
    });
    Ok(())
}
