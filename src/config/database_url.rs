//! Parsing of SQLite and PostgreSQL URLs.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use url::Url;

use crate::domain::{Error, Result};

/// The address of a SQL database. `Display` omits the credentials.
#[derive(Clone)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl DatabaseUrl {
    /// Accepts JDBC URLs and PyIceberg's syntax, where `sqlite:///x.db` is relative and `sqlite:////x.db` absolute.
    pub fn parse(text: &str, base_directory: &Path) -> Result<Self> {
        let text = text.trim();
        let parse_sqlite_path = |path: &str| match path.split('?').next().unwrap_or_default() {
            "" | ":memory:" => Err(Error::invalid("a SQLite URL needs a file, as in sqlite:////data/catalog.db")),
            path => Ok(Self::Sqlite(super::paths::resolve_path(path, base_directory))),
        };
        if let Some(path) = text.strip_prefix("jdbc:sqlite:") {
            return parse_sqlite_path(path.trim_start_matches("file:"));
        }
        let (scheme, rest) = text.trim_start_matches("jdbc:").split_once("://").unwrap_or_default();
        match scheme.to_lowercase().split('+').next().unwrap_or_default() {
            "sqlite" => parse_sqlite_path(rest.strip_prefix('/').unwrap_or(rest)),
            "postgres" | "postgresql" => parse_postgres_url(rest).map(Self::Postgres),
            _ => Err(Error::invalid("a database URL starts with sqlite:/// or postgresql://")),
        }
    }
}

fn parse_postgres_url(rest: &str) -> Result<Url> {
    let malformed_error = |reason: &dyn Display| {
        Error::invalid(format!(
            "the PostgreSQL URL is malformed ({reason}); percent-encode special characters in the password"
        ))
    };
    let mut url = Url::parse(&format!("postgres://{rest}")).map_err(|error| malformed_error(&error))?;
    // Otherwise the rest of the password would be parsed as the database name, which is displayed.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(malformed_error(&"it has a `/` or a `#` out of place"));
    }
    // The driver does not support `sslpassword`, and would log a warning that includes its value.
    let parameters: Vec<(String, String)> =
        url.query_pairs().into_owned().filter(|(key, _)| key != "sslpassword").collect();
    url.query_pairs_mut().clear().extend_pairs(parameters);
    Ok(url)
}

impl Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                write!(
                    f,
                    "postgresql://{}:{}{}",
                    url.host_str().unwrap_or_default(),
                    url.port().unwrap_or(5432),
                    url.path()
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_sqlalchemy_and_jdbc_urls() {
        for (input, expected) in [
            ("sqlite:////data/c.db", "/data/c.db"),
            ("sqlite:///../c.db", "/etc/c.db"),
            ("jdbc:sqlite:/data/c.db", "/data/c.db"),
            ("postgresql+psycopg2://u:secret@db/lake", "postgresql://db:5432/lake"),
            ("jdbc:postgresql://db:6/lake?user=u&password=secret", "postgresql://db:6/lake"),
        ] {
            assert_eq!(DatabaseUrl::parse(input, Path::new("/etc/lakebin")).unwrap().to_string(), expected);
        }
    }
}
