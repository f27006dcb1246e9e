//! The command-line interface: parses arguments, runs one command and maps its error to an exit status.

mod admin;
mod args;
mod backup;
mod bin;
mod clean;
mod init;
mod list_file;
mod output;
mod prompt;
mod runner;
mod start;
mod storage;
mod table;
mod undo;

use std::process::ExitCode;

pub use args::Cli;
use args::Command;
use clap::{CommandFactory, Parser};
use runner::CommandRunner;

use crate::domain::{ErrorKind, Result};

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let as_json = cli.flags.json;
    let runtime = tokio::runtime::Runtime::new().map_err(Into::into);
    let Err(error) = runtime.and_then(|runtime| runtime.block_on(run_command(cli))) else { return ExitCode::SUCCESS };
    output::print_stderr(&if as_json {
        serde_json::json!({"error": error}).to_string()
    } else {
        format!("lakebin: {error}")
    });
    ExitCode::from(match error.kind {
        ErrorKind::Invalid | ErrorKind::TooLarge => 2,
        kind if kind.is_refusal() => 3,
        _ => 1,
    })
}

async fn run_command(Cli { flags, command }: Cli) -> Result<()> {
    let command = match command {
        None => return start::run_console(&flags).await,
        Some(Command::Demo { dir }) => return start::run_demo(dir, &flags).await,
        Some(Command::Init(arguments)) => return init::run_init(arguments, &flags).await,
        Some(Command::Serve { listen }) => return start::run_server(&listen, &flags).await,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lakebin", &mut script);
            return Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?);
        }
        Some(Command::Client(command)) => command,
    };
    let runner = CommandRunner { client: start::connect_client(&flags).await?, flags };
    let result = command.run(&runner).await;
    runner.wait_for_tasks().await;
    result
}
