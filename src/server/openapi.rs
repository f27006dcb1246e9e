//! The OpenAPI document, generated from the operation registry.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::domain::{Confirmation, ErrorJson, Outcome, Plan};
use crate::service::api::{Change, Destructive, Operation, Query, Visitor, visit};

pub fn build_document() -> Value {
    let mut builder = DocumentBuilder::default();
    visit(&mut builder);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "lakebin", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": builder.paths,
        "components": {"schemas": builder.schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}

#[derive(Default)]
struct DocumentBuilder {
    paths: Map<String, Value>,
    schemas: Map<String, Value>,
}

impl DocumentBuilder {
    fn register_schema<T: ToSchema>(&mut self) -> Value {
        let mut referenced = Vec::new();
        T::schemas(&mut referenced);
        self.schemas.extend(referenced.into_iter().map(|(name, schema)| (name, json!(schema))));
        json!(T::schema())
    }

    fn add_operation<O: Operation>(&mut self, response: Value, parameters: Value) {
        let content = |schema: &Value| json!({"application/json": {"schema": schema}});
        let request = self.register_schema::<O>();
        let error = self.register_schema::<ErrorJson>();
        let operation = json!({
            "operationId": O::NAME,
            "description": request["description"],
            "x-role": O::ROLE,
            "parameters": parameters,
            "requestBody": {"required": true, "content": content(&request)},
            "responses": {
                "200": {"description": "Done", "content": content(&response)},
                "default": {"description": "Refused or failed", "content": content(&error)},
            },
        });
        self.paths.insert(format!("/api/{}", O::NAME), json!({"post": operation}));
    }
}

impl Visitor for DocumentBuilder {
    fn query<Q: Query>(&mut self) {
        let response = self.register_schema::<Q::Response>();
        self.add_operation::<Q>(response, json!([]));
    }

    fn change<C: Change>(&mut self) {
        let response = self.register_schema::<Outcome>();
        self.add_operation::<C>(response, json!([]));
    }

    fn destructive<D: Destructive>(&mut self) {
        let response = json!({"oneOf": [self.register_schema::<Plan>(), self.register_schema::<Outcome>()]});
        let description = format!(
            "Without it, the answer is the plan. With the plan's digest, or `{}`, the plan is carried out.",
            Confirmation::FORCE
        );
        self.add_operation::<D>(
            response,
            json!([{"name": "confirm", "in": "query", "description": description, "schema": {"type": "string"}}]),
        );
    }
}
