use lakebin::service::auth::AddUser;
use reqwest::Method;
use serde_json::Value;
use tokio::sync::oneshot;

use super::TestLake;

/// The server on a free loopback port. It stops when dropped.
pub struct TestServer {
    pub url: String,
    /// An administrator's token.
    pub token: String,
    pub http: reqwest::Client,
    _shutdown_sender: oneshot::Sender<()>,
}

impl TestLake {
    /// Starts a server with its own `Service` on the same databases, as a second process would.
    pub async fn start_server(&self) -> TestServer {
        let token = self.admin.run_change(AddUser { user: "engine".into(), admin: true }).await.unwrap().token.unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let options = lakebin::service::Options { clock: self.admin.service.clock().clone(), ..Default::default() };
        let service = lakebin::service::Service::open(&self.config, options).await.unwrap();
        let (shutdown_sender, shutdown_receiver) = oneshot::channel::<()>();
        let config = self.config.server.clone();
        tokio::spawn(async move {
            lakebin::server::serve(service, &config, listener, async move { drop(shutdown_receiver.await) })
                .await
                .unwrap()
        });
        TestServer {
            url,
            token,
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            _shutdown_sender: shutdown_sender,
        }
    }
}

impl TestServer {
    /// `request` is `METHOD PATH`. An empty `token` omits the Authorization header.
    pub async fn send_request_as(&self, token: &str, request: &str, body: Value) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let mut builder =
            self.http.request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url));
        if !token.is_empty() {
            builder = builder.bearer_auth(token);
        }
        let response = if body.is_null() { builder } else { builder.json(&body) }.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub async fn send_request(&self, request: &str, body: Value) -> (u16, Value) {
        self.send_request_as(&self.token, request, body).await
    }

    pub async fn send_expecting_success(&self, request: &str, body: Value) -> Value {
        let (status, response) = self.send_request(request, body).await;
        assert!(status < 300, "{request}: {status} {response}");
        response
    }
}
