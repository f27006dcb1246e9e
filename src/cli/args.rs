//! The top-level clap definitions and the dispatch to subcommands. Doc comments on fields and variants are help text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::admin::{self, DatabaseCommand, JobCommand, UserCommand};
use super::backup::BackupCommand;
use super::bin::BinCommand;
use super::clean::{CleanCommand, OptimizerCommand};
use super::init::InitArguments;
use super::runner::CommandRunner;
use super::storage::StorageCommand;
use super::table::TableCommand;
use super::undo::{IncidentCommand, UndoLoadArguments};
use crate::domain::Result;

/// The recycle bin and undo button for data lakes. Without a command it opens the console.
#[derive(Parser)]
#[command(
    name = "lakebin",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or configuration, 3 refused by a rule or a permission."
)]
pub struct Cli {
    #[command(flatten)]
    pub(super) flags: GlobalFlags,
    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

/// Options that every command accepts.
#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct GlobalFlags {
    /// The configuration file [default: in the platform's config directory]
    #[arg(long, global = true, env = "LAKEBIN_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Work through a lakebin server, with the token in LAKEBIN_TOKEN
    #[arg(long, global = true, env = "LAKEBIN_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not ask for confirmation
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// For a destructive command: show its plan, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// Refuse every change
    #[arg(long, global = true)]
    pub read_only: bool,
    /// Without a server: act with this user's rights instead of an administrator's
    #[arg(long, global = true, value_name = "USER")]
    pub as_user: Option<String>,
}

/// The top-level commands.
#[derive(Subcommand)]
pub enum Command {
    /// Open the console on a sample lake
    Demo {
        /// Keep the sample lake here instead of in a temporary directory
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Add a catalog to the configuration and enable its bin
    Init(InitArguments),
    /// Serve the Iceberg REST catalog and the API, and run expiry and jobs
    Serve {
        #[arg(long, default_value = "127.0.0.1:8181", value_name = "ADDRESS")]
        listen: String,
    },
    #[command(flatten)]
    Client(ClientCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The commands that run through a `Client`, either in process or against a server.
#[derive(Subcommand)]
pub enum ClientCommand {
    /// List, recover and delete what was dropped; set the bin up
    #[command(subcommand)]
    Bin(BinCommand),
    /// List, inspect, change and drop tables
    #[command(subcommand)]
    Table(TableCommand),
    /// List, create and drop databases
    #[command(subcommand)]
    Database(DatabaseCommand),
    /// Reclaim storage, by way of the bin
    #[command(subcommand)]
    Clean(CleanCommand),
    /// Run clean-ups on a schedule
    #[command(subcommand)]
    Optimizer(OptimizerCommand),
    /// Keep copies of tables in another catalog, and restore them
    #[command(subcommand)]
    Backup(BackupCommand),
    /// See where the bytes are and what protects them; undelete files
    #[command(subcommand)]
    Storage(StorageCommand),
    /// Freeze tables and restore them to one moment
    UndoLoad(UndoLoadArguments),
    /// Finish or revert what undo-load did
    #[command(subcommand)]
    Incident(IncidentCommand),
    /// Manage users, their tokens and their grants
    #[command(subcommand)]
    User(UserCommand),
    /// Follow and cancel long work
    #[command(subcommand)]
    Job(JobCommand),
    /// Show the log of changes and refusals, newest first
    Audit {
        /// How many records
        #[arg(long, default_value_t = 200)]
        limit: u32,
    },
}

impl ClientCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::Bin(command) => command.run(runner).await,
            Self::Table(command) => command.run(runner).await,
            Self::Database(command) => command.run(runner).await,
            Self::Clean(command) => command.run(runner).await,
            Self::Optimizer(command) => command.run(runner).await,
            Self::Backup(command) => command.run(runner).await,
            Self::Storage(command) => command.run(runner).await,
            Self::UndoLoad(command) => command.run(runner).await,
            Self::Incident(command) => command.run(runner).await,
            Self::User(command) => command.run(runner).await,
            Self::Job(command) => command.run(runner).await,
            Self::Audit { limit } => admin::show_audit_log(limit, runner).await,
        }
    }
}

pub fn parse_key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE")
}
