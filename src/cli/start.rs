//! Startup of the service, the console, the demo and the server.

use std::io::IsTerminal;
use std::net::TcpListener;
use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::args::GlobalFlags;
use super::{init, output, prompt};
use crate::client::{Client, RemoteClient};
use crate::config::{self, Config};
use crate::domain::{Error, ErrorKind, Result};
use crate::service::{Options, Service};
use crate::{demo, server, tui};

pub fn resolve_config_path(flags: &GlobalFlags) -> Result<PathBuf> {
    flags.config.clone().map_or_else(config::get_default_config_path, Ok)
}

fn load_config(flags: &GlobalFlags) -> Result<Config> {
    let file = resolve_config_path(flags)?;
    if !file.exists() {
        return Err(Error::invalid(format!(
            "there is no configuration at {}; `lakebin init` makes one, and `lakebin demo` needs none",
            file.display()
        )));
    }
    Config::load(&file)
}

async fn open_service(config: &Config, flags: &GlobalFlags) -> Result<Service> {
    Service::open(config, Options { read_only: flags.read_only || flags.dry_run, ..Options::default() }).await
}

pub async fn connect_client(flags: &GlobalFlags) -> Result<Client> {
    let Some(server) = &flags.server else {
        let service = open_service(&load_config(flags)?, flags).await?;
        return Ok(Client::Local(service.session(service.get_local_caller(flags.as_user.as_deref()).await?)));
    };
    if flags.as_user.is_some() {
        return Err(Error::invalid("--as-user does not go with --server, where the token says who you are"));
    }
    let token = std::env::var("LAKEBIN_TOKEN")
        .map_err(|_| ErrorKind::Unauthenticated.with_cause("--server needs your token in LAKEBIN_TOKEN"))?;
    Ok(Client::Remote(RemoteClient::new(server, &token, flags.read_only || flags.dry_run)?))
}

pub async fn run_console(flags: &GlobalFlags) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        return Err(Error::invalid("the console needs a terminal; `lakebin --help` lists the commands"));
    }
    if flags.server.is_none() && flags.config.is_none() && !resolve_config_path(flags)?.exists() {
        output::print_stderr(
            "Welcome to lakebin. There is no configuration yet.\n\n  1  Try the demo, on a sample lake\n  2  Set up a catalog of your own\n ",
        );
        match prompt::read_line("Your choice", "1")?.as_str() {
            "1" => return run_demo(None, flags).await,
            "2" => init::run_init(init::InitArguments::default(), flags).await?,
            _ => return Err(prompt::build_cancelled_error()),
        }
    }
    tui::run_console(connect_client(flags).await?, listen_for_shutdown()?).await
}

pub async fn run_demo(directory: Option<PathBuf>, flags: &GlobalFlags) -> Result<()> {
    let temporary_directory = tempfile::Builder::new().prefix("lakebin-demo-").tempdir()?;
    let is_persistent = directory.is_some();
    let file = demo::ensure_demo_data(&directory.unwrap_or_else(|| temporary_directory.path().to_owned())).await?;
    if std::io::stdout().is_terminal() || !is_persistent {
        Box::pin(run_console(&GlobalFlags { config: Some(file.clone()), server: None, ..flags.clone() })).await?;
    }
    if is_persistent {
        output::print_stdout(&format!("The sample lake stays. Try: lakebin --config {} bin list", file.display()));
    }
    Ok(())
}

pub async fn run_server(address: &str, flags: &GlobalFlags) -> Result<()> {
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    if std::io::stderr().is_terminal() && !flags.json {
        subscriber.init()
    } else {
        subscriber.json().flatten_event(true).init()
    }
    let config = load_config(flags)?;
    let listener = TcpListener::bind(address)
        .map_err(|error| Error::invalid(error).context(format!("cannot listen on {address}")))?;
    if !listener.local_addr()?.ip().is_loopback() && config.server.tls.is_none() {
        tracing::warn!("tokens cross the network in the clear; configure [server.tls] or put a TLS proxy in front");
    }
    server::serve(open_service(&config, flags).await?, &config.server, listener, listen_for_shutdown()?).await
}

fn listen_for_shutdown() -> Result<impl Future<Output = ()> + Send + 'static> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move { drop(futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await) })
}
