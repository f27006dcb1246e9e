//! Removing a table from a REST catalog reversibly.
//!
//! The protocol's DELETE has no precondition and discards the catalog's own data about the table. A table is therefore
//! renamed into a hidden namespace, where it stays while its entry is in the bin.

use http::Method;
use serde_json::json;

use super::{HIDDEN_NAMESPACE, RestCatalog, get_resource_name, ignore_not_found, to_table_identifier};
use crate::catalog::{Catalog, Pointer, build_conflict_error};
use crate::domain::{EntryKind, Error, ErrorKind, Name, Result, ResultExt};

impl RestCatalog {
    pub(super) async fn send_rename(&self, kind: EntryKind, from: &Name, to: &Name) -> Result<()> {
        let request = json!({"source": to_table_identifier(from), "destination": to_table_identifier(to)});
        self.post_json(&format!("{}/rename", get_resource_name(kind)), request).await?;
        self.pointer_cache.invalidate(from);
        self.pointer_cache.invalidate(to);
        Ok(())
    }

    pub(super) async fn drop_without_purge(&self, name: &Name, kind: EntryKind) -> Result<()> {
        // Lakekeeper defaults `purgeRequested` to true.
        let query = if kind == EntryKind::View { "" } else { "?purgeRequested=false" };
        self.pointer_cache.invalidate(name);
        ignore_not_found(
            self.send_request(Method::DELETE, &(self.build_table_route(name, kind).await? + query), None, Vec::new())
                .await,
        )
        .map(drop)
    }

    /// Renames the table into the hidden namespace. `false` if it no longer points to `pointer.metadata`.
    pub(super) async fn hide_table(&self, pointer: &Pointer) -> Result<bool> {
        let own_catalog = self.with_own_credentials();
        let expected = Self::build_pointer(&pointer.name, pointer.kind, pointer.metadata.clone());
        let hidden_name = self.get_hidden_name(&expected).unwrap_or(pointer.name.clone());
        if ignore_not_found(
            own_catalog
                .send_request(
                    Method::GET,
                    &own_catalog.build_namespace_route(&hidden_name.parent()).await?,
                    None,
                    Vec::new(),
                )
                .await,
        )?
        .is_none()
        {
            let comment = "lakebin keeps dropped tables here while they are in its bin";
            let created = own_catalog
                .post_json("namespaces", json!({"namespace": [HIDDEN_NAMESPACE], "properties": {"comment": comment}}))
                .await;
            created.ignore_kind(ErrorKind::NameTaken)?;
        }
        match ignore_not_found(self.send_rename(pointer.kind, &pointer.name, &hidden_name).await) {
            // A table whose metadata file is missing can neither be renamed nor accept a commit.
            Err(error) if error.is(ErrorKind::NoSuchFile) => {
                let load_result = own_catalog
                    .send_request(
                        Method::GET,
                        &own_catalog.build_table_route(&pointer.name, pointer.kind).await?,
                        None,
                        Vec::new(),
                    )
                    .await;
                if !load_result.is_err_and(|error| error.is(ErrorKind::NoSuchFile)) {
                    return Err(error);
                }

                return self.drop_without_purge(&pointer.name, pointer.kind).await.map(|()| true);
            }
            moved => {
                if moved?.is_none() {
                    return Ok(false);
                }
            }
        }
        // No writer knows the hidden name, so no commit can follow this check.
        if own_catalog
            .load_by_kind(&hidden_name, pointer.kind)
            .await?
            .is_some_and(|last| last.metadata == pointer.metadata)
        {
            return Ok(true);
        }
        own_catalog.send_rename(pointer.kind, &hidden_name, &pointer.name).await.map(|()| false)
    }

    /// Renames the hidden table back if there is one, unless `pointer` refers to a copy in another directory.
    pub(super) async fn register_or_unhide(&self, pointer: &Pointer) -> Result<()> {
        let get_directory = |table: &Pointer| table.parse_metadata_location().ok().map(|metadata| metadata.parent());
        if let Some(hidden) = self.get_hidden_name(pointer)
            && let Some(hidden_table) = self.with_own_credentials().load_by_kind(&hidden, pointer.kind).await?
        {
            return match get_directory(&hidden_table).is_some_and(|directory| Some(directory) == get_directory(pointer))
            {
                true => self.send_rename(pointer.kind, &hidden, &pointer.name).await,
                false => self.replace_hidden_table(pointer, pointer).await,
            };
        }
        self.send_register(pointer).await
    }

    async fn send_register(&self, pointer: &Pointer) -> Result<()> {
        let suffix = if pointer.kind == EntryKind::View { "-view" } else { "" };
        let route = format!("{}/register{suffix}", self.build_namespace_route(&pointer.name.parent()).await?);
        self.post_json(&route, json!({"name": pointer.name.leaf(), "metadata-location": pointer.metadata})).await
    }

    /// Drops the hidden table only after the catalog has shown that it supports registration.
    async fn replace_hidden_table(&self, hidden: &Pointer, replacement: &Pointer) -> Result<()> {
        match self.send_register(replacement).await {
            // Lakekeeper requires table UUIDs to be unique.
            Err(error)
                if matches!(error.kind, ErrorKind::NameTaken | ErrorKind::Conflict)
                    && self.load_table(&replacement.name).await?.is_none() =>
            {
                self.drop_hidden_table(hidden).await?;
                return self.send_register(replacement).await;
            }
            registered => registered?,
        }
        if let Err(error) = self.drop_hidden_table(hidden).await {
            tracing::warn!(%error, table = %replacement.name, "its earlier record stays in {HIDDEN_NAMESPACE}");
        }
        Ok(())
    }

    /// The protocol cannot swap a pointer, so this hides and registers: the name is briefly absent.
    pub(super) async fn replace_pointer(&self, from: &str, to: &Pointer) -> Result<()> {
        let old = Self::build_pointer(&to.name, to.kind, from.into());
        let error = match self.hide_table(&old).await {
            Ok(false) => return Err(build_conflict_error(&to.name)),
            Ok(true) => self.replace_hidden_table(&old, to).await.err(),
            // The rename may have been applied despite the error.
            Err(error) => Some(error),
        };
        let Some(error) = error else { return Ok(()) };
        let hint = match self.load_table(&to.name).await {
            Ok(Some(current)) if current.metadata == to.metadata => return self.drop_hidden_table(&old).await,
            Ok(Some(_)) => "It keeps its name".into(),
            _ if self.register_or_unhide(&old).await.is_ok() => match error.is(ErrorKind::Failed) {
                true => "It is as it was".into(),
                // The commit has definitely failed. `Refused` makes the caller delete its metadata file, which would
                // otherwise be mistaken for another writer's.
                false => return Err(Error::refused(error.context(&to.name).with_hint("It is as it was"))),
            },
            _ => format!("Register it again from {from}"),
        };
        Err(Error::failed(error.context(&to.name).with_hint(hint)))
    }
}
