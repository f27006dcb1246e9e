//! lakebin's own API: `POST /api/<operation>` for each operation in the registry.

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{AppState, body, openapi, to_status_code};
use crate::domain::{Confirmation, Error, Result};
use crate::service::Session;
use crate::service::api::{Change, Destructive, Operation, Query, Visitor, visit};

pub fn build_router() -> Router<AppState> {
    let get_openapi = async |State(app): State<AppState>, request: Request| {
        app.authenticate_request(&request.into_parts().0.headers).await.map(|_| Json(openapi::build_document()))
    };
    let mut routes = Routes(Router::new().route("/api/openapi.json", get(get_openapi)));
    visit(&mut routes);
    routes.0
}

struct Routes(Router<AppState>);

#[derive(Deserialize)]
struct Parameters {
    confirm: Option<String>,
}

impl Routes {
    fn add<O: Operation, F: Future<Output = Result<Response>> + Send + 'static>(
        &mut self,
        run: fn(Session, O, Parameters) -> F,
    ) {
        let handler = move |State(app): State<AppState>, request: Request| async move {
            let (parts, content) = request.into_parts();
            let session = app.authenticate_request(&parts.headers).await?;
            session.authorize_operation::<O>().await?;
            run(session, body::read_json(content).await?, body::parse_query(&parts.uri)?).await
        };
        self.0 = std::mem::take(&mut self.0).route(&format!("/api/{}", O::NAME), post(handler));
    }
}

impl Visitor for Routes {
    fn query<Q: Query>(&mut self) {
        self.add(|session, query: Q, _| async move { session.run_query(query).await.map(to_json_response) });
    }

    fn change<C: Change>(&mut self) {
        self.add(|session, change: C, _| async move { session.run_change(change).await.map(to_json_response) });
    }

    fn destructive<D: Destructive>(&mut self) {
        self.add(|session, request: D, parameters| async move {
            match parameters.confirm {
                None => session.create_plan(request).await.map(to_json_response),
                Some(word) if word == Confirmation::FORCE => {
                    session.apply_plan(request, &Confirmation::Force).await.map(to_json_response)
                }
                Some(digest) => session.apply_plan(request, &Confirmation::Digest(digest)).await.map(to_json_response),
            }
        });
    }
}

fn to_json_response(response: impl Serialize) -> Response {
    Json(response).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (to_status_code(self.kind), axum::Extension(self.clone()), Json(self)).into_response()
    }
}
