//! The handle through which screens and flows access the service and send messages to the event loop.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use tokio::sync::mpsc::UnboundedSender;

use super::keys::{Action, Command};
use super::screens::Screen;
use super::theme::TextStyle;
use super::widgets::Dialog;
use crate::client::Client;
use crate::domain::{Error, Result, Time};
use crate::service::api::{Identity, Query, WhoAmI};

/// A request from a screen, flow or background task to the event loop.
pub enum Message {
    Redraw,
    OpenDialog(Dialog),
    ShowToast(TextStyle, String),
    PushScreen(Box<dyn Screen>),
    PerformAction(Action),
    SwitchUser(UiContext),
    /// A write completed, so the displayed data is stale.
    DataChanged,
    FlowStarted,
    FlowEnded(Option<Error>),
}

/// The reason why a flow ended before its last step.
pub enum FlowError {
    Cancelled,
    Failed(Error),
}

impl From<Error> for FlowError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The result of a flow or of one of its steps.
pub type FlowResult<T = ()> = std::result::Result<T, FlowError>;

/// A cloneable handle to the client, the caller's identity and the event loop. A clone keeps the `epoch` that it was
/// created with.
#[derive(Clone)]
pub struct UiContext {
    pub client: Client,
    pub identity: Arc<Identity>,
    /// Incremented on every write and manual refresh, to invalidate fetched details.
    pub epoch: u64,
    /// The service's clock minus the local clock.
    clock_skew: TimeDelta,
    messages: UnboundedSender<Message>,
}

impl UiContext {
    pub async fn new(client: Client, messages: UnboundedSender<Message>) -> Result<Self> {
        let mut identity = client.run_query(WhoAmI {}).await?;
        identity.read_only |= matches!(&client, Client::Remote(remote) if remote.read_only);
        Ok(Self { client, clock_skew: identity.now - Utc::now(), identity: Arc::new(identity), epoch: 0, messages })
    }

    pub async fn with_client(&self, client: Client) -> Result<Self> {
        Self::new(client, self.messages.clone()).await
    }

    pub fn now(&self) -> Time {
        Utc::now() + self.clock_skew
    }

    pub fn is_admin(&self) -> bool {
        self.identity.caller.is_admin()
    }

    pub fn run_query<Q: Query>(&self, query: Q) -> impl Future<Output = Result<Q::Response>> + Send + use<Q> {
        let client = self.client.clone();
        async move { client.run_query(query).await }
    }

    /// Returns the command for `action`, disabled in read-only mode.
    pub fn build_write_command(&self, action: Action) -> Command {
        action.to_command().disable_if(self.identity.read_only, "lakebin runs with --read-only.")
    }

    pub fn build_admin_command(&self, action: Action) -> Command {
        self.build_write_command(action).disable_if(!self.is_admin(), "Only an administrator can do this.")
    }

    pub fn send_message(&self, message: Message) {
        // Sending fails only after the event loop has exited.
        let _ = self.messages.send(message);
    }

    pub fn request_redraw(&self) {
        self.send_message(Message::Redraw);
    }

    pub fn show_toast(&self, style: TextStyle, text: impl Into<String>) {
        self.send_message(Message::ShowToast(style, text.into()));
    }

    pub fn push_screen(&self, screen: impl Screen + 'static) {
        self.send_message(Message::PushScreen(Box::new(screen)));
    }

    /// Spawns `flow`. The event loop refuses to start another until it ends.
    pub fn start_flow<F: Future<Output = FlowResult> + Send + 'static>(&self, flow: impl FnOnce(UiContext) -> F) {
        self.send_message(Message::FlowStarted);
        let ui = self.clone();
        let flow = flow(self.clone());
        tokio::spawn(async move {
            let error = if let Err(FlowError::Failed(error)) = flow.await { Some(error) } else { None };
            ui.send_message(Message::FlowEnded(error));
        });
    }
}
