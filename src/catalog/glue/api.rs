//! The Glue API: signed requests, pagination and error mapping.

use http::Method;
use serde_json::{Value, json};

use super::GlueCatalog;
use crate::catalog::build_conflict_error;
use crate::domain::{Error, ErrorKind, Name, Result, ResultExt};
use crate::net::{Aws, Http};

/// Glue has one level of databases and converts names to lower case.
pub(super) fn check_name(name: &Name, level_count: usize) -> Result<()> {
    match name.levels().len() == level_count && name.levels().iter().all(|level| *level == level.to_lowercase()) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "Glue cannot hold {name}: it has one level of databases, and names in lower case"
        ))),
    }
}

impl GlueCatalog {
    pub(super) async fn call_api(&self, action: &str, mut request: Value) -> Result<Value> {
        let aws = self.aws.get_or_try_init(|| Box::pin(Aws::load("glue", &self.properties))).await?;
        self.properties.get("glue.id").into_iter().for_each(|id| request["CatalogId"] = json!(id));
        let url = self.properties.get("glue.endpoint").cloned().unwrap_or_else(|| aws.build_endpoint_url("glue"));
        let target = format!("AWSGlue.{action}");
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
        let pending_response = aws.send_signed(
            "glue",
            Http::build_request(Method::POST, &url, &headers, request.to_string())?,
            action.starts_with("Get"),
        );
        let response =
            pending_response.await.map_err(|error| error.context(format!("cannot reach the catalog {}", self.name)))?;
        if response.status.is_success() {
            return if response.body.is_empty() { Ok(Value::Null) } else { response.parse_json() };
        }
        let body: Value = response.parse_json().unwrap_or_default();
        let exception =
            body["__type"].as_str().and_then(|kind| kind.rsplit('#').next()).unwrap_or(response.status.as_str());
        let kind = match exception {
            "EntityNotFoundException" => ErrorKind::NotFound,
            "AlreadyExistsException" => ErrorKind::NameTaken,
            "ConcurrentModificationException" => ErrorKind::Conflict,
            "AccessDeniedException" => ErrorKind::Forbidden,
            "InvalidInputException" | "ValidationException" => ErrorKind::Invalid,
            _ => ErrorKind::Failed,
        };
        // A signature error echoes the request, including its session token, after the first line.
        let message =
            body.get("Message").or(body.get("message")).and_then(Value::as_str).and_then(|text| text.lines().next());
        Err(kind.with_cause(format!("Glue answered {action} with {exception}: {}", message.unwrap_or_default())))
    }

    pub(super) async fn fetch_all_pages(&self, action: &str, mut request: Value, field: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        request["MaxResults"] = 100.into();
        loop {
            let mut page = self.call_api(action, request.clone()).await?;
            items.append(page.get_mut(field).and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            match page["NextToken"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => request["NextToken"] = token.into(),
                None => return Ok(items),
            }
        }
    }

    pub(super) async fn get_database_record(&self, name: &Name) -> Result<Option<Value>> {
        let Ok(()) = check_name(name, 1) else { return Ok(None) };
        Ok(self
            .call_api("GetDatabase", json!({"Name": name.leaf()}))
            .await
            .ignore_kind(ErrorKind::NotFound)?
            .map(|mut response| response["Database"].take()))
    }

    pub(super) async fn list_table_records(&self, database: &Name) -> Result<Vec<Value>> {
        let listing = self.fetch_all_pages("GetTables", json!({"DatabaseName": database.leaf()}), "TableList").await;
        Ok(listing.ignore_kind(ErrorKind::NotFound)?.unwrap_or_default())
    }

    pub(super) async fn get_table_record(&self, name: &Name) -> Result<Option<Value>> {
        let Ok(()) = check_name(name, 2) else { return Ok(None) };
        let request = json!({"DatabaseName": name.parent().leaf(), "Name": name.leaf()});
        Ok(self
            .call_api("GetTable", request)
            .await
            .ignore_kind(ErrorKind::NotFound)?
            .map(|mut response| response["Table"].take()))
    }

    /// Updates the table only if its `VersionId` still equals that of `current`.
    pub(super) async fn update_table_record(&self, name: &Name, current: &Value, input: Value) -> Result<()> {
        let skip_archive =
            self.properties.get("glue.skip-archive").is_none_or(|skip| skip.eq_ignore_ascii_case("true"));
        let request = json!({"DatabaseName": name.parent().leaf(), "TableInput": input, "VersionId": current["VersionId"], "SkipArchive": skip_archive});
        self.call_api("UpdateTable", request)
            .await
            .map_err_kind(ErrorKind::NotFound, |_| build_conflict_error(name))
            .map(drop)
    }

    pub(super) async fn delete_table_record(&self, name: &Name) -> Result<()> {
        let request = json!({"DatabaseName": name.parent().leaf(), "Name": name.leaf()});
        self.call_api("DeleteTable", request).await.ignore_kind(ErrorKind::NotFound).map(drop)
    }
}
