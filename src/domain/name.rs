//! Qualified names of catalogs, databases and tables, and glob patterns over them.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use wildmatch::WildMatch;

use super::{Error, Result};

/// The maximum length that the SQL catalog's name columns allow.
const MAX_PART_CHARS: usize = 255;

/// A `catalog`, `catalog.database` or `catalog.database.table`. A database may have several levels. The catalog part is
/// always present.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Vec<String>);

super::impl_string_serde!(Name);

impl Name {
    pub fn new(catalog: &str, levels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(std::iter::once(catalog.to_owned()).chain(levels.into_iter().map(Into::into)).collect())
    }

    pub fn of_catalog(catalog: &str) -> Self {
        Self(vec![catalog.to_owned()])
    }

    pub fn catalog(&self) -> &str {
        &self.0[0]
    }

    /// The parts after the catalog.
    pub fn levels(&self) -> &[String] {
        &self.0[1..]
    }

    pub fn leaf(&self) -> &str {
        &self.0[self.0.len() - 1]
    }

    /// The name one level up; a catalog is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.0[..(self.0.len() - 1).max(1)].to_vec())
    }

    pub fn child(&self, leaf: &str) -> Self {
        Self::new(self.catalog(), self.levels().iter().map(String::as_str).chain([leaf]))
    }

    /// `orders_restored` for `orders`, in the same database.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        self.parent().child(&format!("{}_{suffix}", self.leaf()))
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The name without its catalog, quoted where needed.
    pub fn local(&self) -> String {
        Quoted(self.levels()).to_string()
    }

    /// Qualifies `input` relative to this name. `input` may be `t2`, `db.t2` or `catalog.db.t2`.
    pub fn complete(&self, input: &Self) -> Self {
        match input.0.as_slice() {
            [leaf] => self.parent().child(leaf),
            [catalog, ..] if catalog == self.catalog() && input.0.len() >= self.0.len().min(3) => input.clone(),
            levels => Self::new(self.catalog(), levels),
        }
    }

    pub fn expect_table(&self) -> Result<()> {
        self.expect_levels(2, "catalog.database.table")
    }

    pub fn expect_database(&self) -> Result<()> {
        self.expect_levels(1, "catalog.database")
    }

    fn expect_levels(&self, min_level_count: usize, form: &str) -> Result<()> {
        if self.levels().len() < min_level_count {
            return Err(Error::invalid(format!("{self} is not a name of the form {form}")));
        }
        if self.0.iter().any(|part| part.is_empty() || part.contains('\0') || part.chars().count() > MAX_PART_CHARS) {
            return Err(Error::invalid(format!(
                "each part of a name needs 1 to {MAX_PART_CHARS} characters, none of them NUL"
            )));
        }
        Ok(())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason: &str| Error::invalid(format!("{text:?} is not a name: {reason}"));
        let mut chars = text.trim().chars().peekable();
        let mut parts = Vec::new();
        loop {
            let mut part = String::new();
            if let Some(quote) = chars.next_if(|c| matches!(c, '"' | '`')) {
                loop {
                    let c = chars.next().ok_or_else(|| invalid("a quote is not closed"))?;
                    if c == quote && chars.next_if_eq(&quote).is_none() {
                        break;
                    }
                    part.push(c);
                }
            } else {
                part.extend(std::iter::from_fn(|| chars.next_if(|c| *c != '.')));
            }
            if part.is_empty() {
                return Err(invalid("a part is empty"));
            }
            parts.push(part);
            match chars.next() {
                None => return Ok(Self(parts)),
                Some('.') => {}
                Some(_) => return Err(invalid("a dot must follow a closing quote")),
            }
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.0).fmt(f)
    }
}

struct Quoted<'a>(&'a [String]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_char('.')?;
            }
            if part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) {
                f.write_str(part)?;
            } else {
                write!(f, "\"{}\"", part.replace('"', "\"\""))?;
            }
        }
        Ok(())
    }
}

/// A glob with `*` and `?`, matched against `table`, `database.table` and `catalog.database.table`.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    text: String,
    glob: WildMatch,
}

super::impl_string_serde!(Pattern);

impl Pattern {
    pub fn matches(&self, name: &Name) -> bool {
        // The catalog must be a literal prefix, or `*prod*` would match every table in catalog `prod`.
        let has_catalog_prefix = self.text.strip_prefix(name.catalog()).is_some_and(|rest| rest.starts_with('.'));
        self.glob.matches(name.leaf())
            || self.glob.matches(&name.levels().join("."))
            || (has_catalog_prefix && (self.glob.matches(&name.0.join(".")) || self.glob.matches(&name.to_string())))
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "" => Err(Error::invalid("the pattern is empty")),
            text => Ok(Self { text: text.to_owned(), glob: WildMatch::new(text) }),
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn special_characters_round_trip_through_quoting() {
        let special = Name::new("prod", ["my db", "a.b\"c`", "日本"]);
        assert_eq!(special.to_string(), r#"prod."my db"."a.b""c`".日本"#);
        assert_eq!(parse_name(&special.to_string()), special);
        assert_eq!(parse_name("prod.`a.b`.t").levels(), ["a.b", "t"]);
    }

    #[test]
    fn malformed_names_are_rejected() {
        for text in ["", "a..b", "a.", "a.\"b", "a.\"b\"c"] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn partial_names_are_qualified() {
        let old = parse_name("prod.sales.orders");
        for (input, expected) in [
            ("o2", "prod.sales.o2"),
            ("web.o2", "prod.web.o2"),
            ("prod.web.o2", "prod.web.o2"),
            ("prod.o2", "prod.prod.o2"),
        ] {
            assert_eq!(old.complete(&parse_name(input)), parse_name(expected));
        }
    }

    #[test]
    fn patterns_match_with_or_without_the_prefix() {
        let table = parse_name("prod.sales.orders__dbt_tmp");
        let matches = |glob: &str| glob.parse::<Pattern>().unwrap().matches(&table);
        assert!(matches("*__dbt_tmp") && matches("sales.*") && matches("prod.sales.*") && matches("orders*"));
        assert!(!matches("*prod*") && !matches("web.*"));
    }
}
