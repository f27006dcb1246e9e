//! The terminal UI (the console).
//!
//! A screen is a list with a detail pane. It renders only in-memory state, which a [`fetch::Fetch`]
//! loads in the background. An action that modifies data starts a flow: an async function
//! that opens dialogs and calls the client sequentially.

mod app;
mod draw;
mod fetch;
mod flows;
mod hints;
mod input;
mod keys;
mod screens;
mod theme;
mod ui;
mod views;
mod widgets;

use std::io::stdout;
use std::time::Duration;

pub use app::App;
use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, EventStream,
};
use crossterm::{cursor, execute};
use futures::StreamExt;
pub use keys::render_key_reference;
pub use theme::Theme;

use crate::client::Client;
use crate::domain::Result;
use crate::service::api::CycleMode;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// Runs the console until the user quits or `shutdown` completes.
pub async fn run_console(client: Client, shutdown: impl Future<Output = ()>) -> Result<()> {
    let mut app = App::new(client.clone(), Theme::from_environment()).await?;
    if let Client::Local(session) = &client
        && session.caller.is_admin()
    {
        session.service.start_scheduler(CycleMode::Console);
    }
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        previous_hook(panic);
        // Exit on a panic in any task, because the next frame would overwrite the panic message.
        std::process::exit(101);
    }));
    let result = run_event_loop(&mut app, shutdown).await;
    restore_terminal();
    if let Client::Local(session) = &client {
        session.service.shut_down().await;
    }
    result
}

async fn run_event_loop(app: &mut App, shutdown: impl Future<Output = ()>) -> Result<()> {
    let mut terminal = ratatui::try_init()?;
    execute!(stdout(), EnableMouseCapture, EnableBracketedPaste)?;
    let mut events = EventStream::new().ready_chunks(256);
    let mut ticks = tokio::time::interval(REFRESH_INTERVAL);
    let mut shutdown = std::pin::pin!(shutdown);
    while !app.has_quit() {
        terminal.draw(|frame| app.draw(frame))?;
        tokio::select! {
            // Handle all pending events before the next frame, so that key repeat does not queue frames.
            pending_events = events.next() => match pending_events {
                Some(pending_events) => pending_events.into_iter().try_for_each(|event| event.map(|event| app.handle_event(event)))?,
                None => break,
            },
            () = app.wait_for_message() => {}
            _ = ticks.tick() => app.handle_tick(),
            () = &mut shutdown => break,
        }
    }
    Ok(())
}

/// Ignores errors, because the terminal may already be closed.
fn restore_terminal() {
    let _ = execute!(stdout(), DisableMouseCapture, DisableBracketedPaste, cursor::Show);
    let _ = ratatui::try_restore();
}
