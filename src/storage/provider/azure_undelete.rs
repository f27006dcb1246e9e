//! Builds the `az` commands that restore deleted blobs.

use super::{Azure, MissingPath, join_shell_words};
use crate::domain::Result;
use crate::net::percent_encode;

/// The start of a shell loop over the two columns of a TSV listing.
const READ_ROWS_LOOP: &str = r#"while IFS="$(printf '\t')" read -r name id; do"#;

impl Azure {
    pub async fn build_undelete_commands(&self, missing: &[MissingPath], is_hierarchical: bool) -> Result<Vec<String>> {
        let is_unversioned =
            self.fetch_management_properties().await.is_ok_and(|service| service["isVersioningEnabled"] != true);
        let build_command = |missing: &MissingPath| match missing {
            _ if is_hierarchical => self.build_undelete_paths_command(missing),
            MissingPath::Path(file) if is_unversioned => {
                self.build_az_command(&["blob", "undelete", "-c", &self.container, "-n", file.key()])
            }
            _ => self.build_undelete_blobs_command(missing),
        };
        missing.iter().map(build_command).collect()
    }

    fn build_az_command(&self, arguments: &[&str]) -> Result<String> {
        join_shell_words(&[&["az", "storage"], arguments, &["--account-name", &self.account, "--auth-mode", "login"]])
    }

    fn build_undelete_paths_command(&self, missing: &MissingPath) -> Result<String> {
        let (prefix, query) = build_list_filter(missing, "deletionId");
        let list = ["fs", "list-deleted-path", "-f", &self.container, "--path-prefix", &prefix, "--query", &query];
        let list = self.build_az_command(&[&list[..], &["-o", "tsv"]].concat())?;
        let undelete = self.build_az_command(&["fs", "undelete-path", "-f", &self.container])?;
        Ok(format!(r#"{list} | {READ_ROWS_LOOP} {undelete} --deleted-path-name "$name" --deletion-id "$id"; done"#))
    }

    /// With versioning, an undelete restores only versions, which must then be copied over the base blob.
    fn build_undelete_blobs_command(&self, missing: &MissingPath) -> Result<String> {
        let (prefix, query) = build_list_filter(missing, "versionId");
        let container = self.container.as_str();
        let list = ["blob", "list", "-c", container, "--prefix", &prefix, "--include", "dv", "--query", &query];
        let list = self.build_az_command(&[&list[..], &["--num-results", "*", "-o", "tsv"]].concat())?;
        let undelete = self.build_az_command(&["blob", "undelete", "-c", container])?;
        let copy = self.build_az_command(&["blob", "copy", "start", "--destination-container", container])?;
        let url = join_shell_words(&[&[&format!("{}/{container}/{}", self.get_endpoint(), percent_encode(&prefix))]])?;
        let source = format!(r#"{url}"${{name#"$prefix"}}?versionId=$id""#);
        let copy = format!(r#"case "$id" in [0-9]*) {copy} --destination-blob "$name" --source-uri {source};; esac"#);
        Ok(format!(
            r#"prefix={}; {list} | {READ_ROWS_LOOP} {undelete} -n "$name"; {copy}; done"#,
            join_shell_words(&[&[&prefix]])?
        ))
    }
}

/// The prefix to list, and the JMESPath query that selects `name` and `id_field`. A prefix also matches longer names.
fn build_list_filter(missing: &MissingPath, id_field: &str) -> (String, String) {
    match missing {
        MissingPath::DirectoryContents(directory) => {
            (format!("{}/", directory.key()), format!("[].[name, {id_field}]"))
        }
        MissingPath::Path(path) => {
            (path.key().into(), format!("[?name=='{}'] | [-1:].[name, {id_field}]", path.key().replace('\'', r"\'")))
        }
    }
}
