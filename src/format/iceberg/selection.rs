//! Evaluates a partition filter against files written under any of the table's partition specs.

use chrono::{DateTime, Months, TimeDelta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::id_list::{SPECS, get_fields};
use super::manifest::ManifestEntry;
use super::metadata::TableMetadata;
use super::schema::{self, to_text};
use crate::domain::{Error, Result};
use crate::format::Filter;
use crate::format::partition::{
    Overlap, Scalar, ValueRange, build_point_range, build_time_range, get_overlap, parse_filter_value, parse_signed,
};

const TIME_TRANSFORMS: [&str; 4] = ["year", "month", "day", "hour"];

/// A resolved filter: the conjunction of its conditions. Columns are identified by id, so it survives a rename.
#[derive(Serialize, Deserialize)]
pub struct Selection(Vec<Condition>);

#[derive(Serialize, Deserialize)]
struct Condition {
    column: i64,
    kind: String,
    /// If set, `requested` applies to the result of this bucket or truncate transform instead of the column's value.
    transform: Option<String>,
    /// The serialized name is part of the stored format.
    #[serde(rename = "wanted")]
    requested: ValueRange,
}

impl Selection {
    pub fn new(table: &TableMetadata, filter: &Filter) -> Result<Self> {
        let columns = schema::index_fields(table.current_schema().unwrap_or(&Value::Null))?;
        let partition_fields =
            table.partition_specs.iter().rev().flat_map(get_fields).filter(|field| field["transform"] != "void");
        let sources: Vec<_> = partition_fields
            .filter_map(|field| Some((field, columns.get_key_value(&field["source-id"].as_i64()?)?)))
            .collect();
        let condition = |(name, input): &(String, String)| {
            let by_column =
                sources.iter().find(|(_, (_, column))| column.path == *name).map(|(_, source)| (None, source));
            let by_field = || {
                sources
                    .iter()
                    .find(|(field, _)| field["name"] == **name)
                    .map(|(field, source)| (Some(to_text(&field["transform"])), source))
            };
            let Some((transform, (id, column))) = by_column.or_else(by_field) else {
                let field_names: Vec<String> = sources.iter().map(|(field, _)| to_text(&field["name"])).collect();
                return Err(Error::invalid(format!(
                    "the table is not partitioned by {name}; its partition fields are {field_names:?}"
                )));
            };
            let transform =
                transform.filter(|transform| transform != "identity" && !TIME_TRANSFORMS.contains(&transform.as_str()));
            let kind = if transform.as_ref().is_some_and(|transform| transform.starts_with("bucket")) {
                "int".into()
            } else {
                to_text(column.kind)
            };
            Ok(Condition { column: **id, requested: parse_filter_value(&kind, input)?, kind, transform })
        };
        filter.iter().map(condition).collect::<Result<_>>().map(Self)
    }

    /// With `with_statistics`, falls back to column statistics if the partition values are inconclusive.
    pub fn evaluate_entry(
        &self,
        table: &TableMetadata,
        spec_id: i32,
        entry: &ManifestEntry,
        with_statistics: bool,
    ) -> Overlap {
        let spec = SPECS.find(&table.partition_specs, spec_id.into()).map_or(&[][..], get_fields);
        let values = entry.get_partition_values();
        let evaluate = |condition: &Condition| {
            let source_fields = spec.iter().zip(&values).filter(|(field, _)| field["source-id"] == condition.column);
            let mut results = source_fields.filter_map(|(field, value)| {
                Some(get_overlap(
                    &condition.get_value_range(field["transform"].as_str()?, value)?,
                    &condition.requested,
                ))
            });
            let evaluate_statistics = || condition.evaluate_statistics(entry).filter(|_| with_statistics);
            results.find(|result| *result != Overlap::Unknown).or_else(evaluate_statistics).unwrap_or(Overlap::Unknown)
        };
        self.0.iter().map(evaluate).min().unwrap_or(Overlap::Unknown)
    }
}

impl Condition {
    /// The range of values in a file with this partition `value`. `None` if `transform` does not determine it.
    fn get_value_range(&self, transform: &str, value: &Option<Scalar>) -> Option<ValueRange> {
        let is_requested_transform = transform == self.transform.as_deref().unwrap_or("identity");
        let units = match value {
            // Every transform but `void` gives null exactly for null.
            None => return (transform != "void").then_some(None),
            Some(value) if is_requested_transform => {
                return Some(build_point_range(self.normalize_value(value.clone())));
            }
            Some(_) if self.requested.is_none() => return Some(build_point_range(Scalar::Number(0))),
            Some(Scalar::Number(units)) if self.transform.is_none() => i32::try_from(*units).ok()?,
            Some(_) => return None,
        };
        let epoch = DateTime::UNIX_EPOCH.naive_utc();
        let add_months = |months: i64| {
            let offset = Months::new(months.unsigned_abs().try_into().ok()?);
            if months < 0 { epoch.checked_sub_months(offset) } else { epoch.checked_add_months(offset) }
        };
        let get_start_time = |units: i64| match transform {
            "year" => add_months(units * 12),
            "month" => add_months(units),
            "day" => epoch.checked_add_signed(TimeDelta::days(units)),
            "hour" => epoch.checked_add_signed(TimeDelta::hours(units)),
            _ => None,
        };
        build_time_range(&self.kind, get_start_time(units.into())?, get_start_time(i64::from(units) + 1)?)
    }

    /// A decimal is stored as the big-endian bytes of its unscaled value.
    fn normalize_value(&self, value: Scalar) -> Scalar {
        match value {
            Scalar::Bytes(bytes) if self.kind.starts_with("decimal") => Scalar::Number(parse_signed(bytes.into_iter())),
            other => other,
        }
    }

    fn evaluate_statistics(&self, entry: &ManifestEntry) -> Option<Overlap> {
        // The bits of floats do not sort as their values do.
        if self.transform.is_some() || matches!(self.kind.as_str(), "float" | "double") {
            return None;
        }
        let null_count = entry.get_statistic("null_value_counts", self.column);
        let has_no_nulls = null_count == Some(Scalar::Number(0));
        if null_count == Some(Scalar::Number(entry.row_count().into())) {
            return Some(get_overlap(&None, &self.requested));
        }
        let Some((lower_bound, _)) = &self.requested else { return has_no_nulls.then_some(Overlap::Outside) };
        let get_bound = |map| match (entry.get_statistic(map, self.column)?, lower_bound) {
            // The bound was written before a promotion from date to timestamp, so it is in days.
            (Scalar::Bytes(bytes), _) if bytes.len() == 4 && self.kind.starts_with("timestamp") => None,
            (Scalar::Bytes(bytes), Scalar::Number(_)) if !self.kind.starts_with("decimal") => {
                Some(Scalar::Number(parse_signed(bytes.into_iter().rev())))
            }
            (value, _) => Some(self.normalize_value(value)),
        };
        Some(get_overlap(&Some((get_bound("lower_bounds")?, get_bound("upper_bounds")?)), &self.requested))
            .filter(|result| has_no_nulls || *result == Overlap::Outside)
    }
}
