//! Parses partition filter values, and compares them with a file's value range.

use chrono::{DateTime, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use serde::{Deserialize, Serialize};

use crate::domain::{Error, Reason, Result};

/// Columns or partition fields, each with the text of its value.
pub type Filter = Vec<(String, String)>;

/// The property of a dropped partition's detached table that stores the resolved filter.
pub const SELECTION_PROPERTY: &str = "lakebin.selection";

/// A value of any partition type. Dates are days, times are micro- or nanoseconds, decimals are unscaled.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scalar {
    Number(i128),
    Bytes(Vec<u8>),
}

/// An inclusive range of values. `None` matches only null.
pub type ValueRange = Option<(Scalar, Scalar)>;

/// How a file's values relate to a requested range. Ordered so that the minimum is the conjunction of several
/// conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    Outside,
    Unknown,
    Inside,
}

/// Compares `file_range` with `requested`.
pub fn get_overlap(file_range: &ValueRange, requested: &ValueRange) -> Overlap {
    match (file_range, requested) {
        (None, None) => Overlap::Inside,
        (Some((low, high)), Some((from, to))) if from <= low && high <= to => Overlap::Inside,
        (Some((low, high)), Some((from, to))) if low <= to && from <= high => Overlap::Unknown,
        _ => Overlap::Outside,
    }
}

pub fn build_partition_not_empty_error(file: &str) -> Error {
    Error::refused(Reason::PartitionHasRows { file: file.to_string() })
}

/// Decodes a two's complement integer.
pub fn parse_signed(mut big_endian: impl Iterator<Item = u8>) -> i128 {
    let first = i128::from(big_endian.next().unwrap_or(0) as i8);
    big_endian.fold(first, |number, byte| number << 8 | i128::from(byte))
}

pub fn build_point_range(value: Scalar) -> ValueRange {
    Some((value.clone(), value))
}

/// Parses user `input`. Unquoted `null` is null; quoted, it is a string.
pub fn parse_filter_value(kind: &str, input: &str) -> Result<ValueRange> {
    let unquoted = ['\'', '"'].iter().find_map(|quote| input.strip_prefix(*quote)?.strip_suffix(*quote));
    if input.eq_ignore_ascii_case("null") { Ok(None) } else { parse_value(kind, unquoted.unwrap_or(input)) }
}

/// Parses `text` as a value of type `kind`. A year, month, day or hour yields its whole range, in UTC.
pub fn parse_value(kind: &str, text: &str) -> Result<ValueRange> {
    let number = |value: Option<i128>| value.map(|value| build_point_range(Scalar::Number(value)));
    let trimmed = text.trim();
    let range = match kind.split(['(', '[']).next().unwrap_or_default() {
        "string" => Some(build_point_range(Scalar::Bytes(text.into()))),
        "byte" | "short" | "int" | "integer" | "long" => number(trimmed.parse().ok()),
        "boolean" => number(trimmed.to_lowercase().parse::<bool>().ok().map(i128::from)),
        "float" => number(trimmed.parse::<f32>().ok().map(|value| f64::from(value).to_bits().into())),
        "double" => number(trimmed.parse::<f64>().ok().map(|value| value.to_bits().into())),
        "decimal" => number(parse_unscaled(kind, trimmed)),
        "uuid" | "binary" | "fixed" => {
            hex::decode(trimmed.replace('-', "")).ok().map(|bytes| build_point_range(Scalar::Bytes(bytes)))
        }
        "time" => number(trimmed.parse::<NaiveTime>().ok().map(|time| {
            i128::from(time.num_seconds_from_midnight()) * 1_000_000 + i128::from(time.nanosecond() / 1000)
        })),
        _ => parse_period(trimmed).and_then(|(start, end)| build_time_range(kind, start, end)),
    };
    range
        .ok_or_else(|| Error::invalid(Reason::InvalidPartitionValue { text: text.to_string(), kind: kind.to_string() }))
}

/// The values of a date or timestamp column from `start` up to but not including `end`.
pub fn build_time_range(kind: &str, start: NaiveDateTime, end: NaiveDateTime) -> Option<ValueRange> {
    let unit: i128 = match kind {
        "date" if start.time() == NaiveTime::MIN && end.time() == NaiveTime::MIN => 86_400_000_000_000,
        "timestamp" | "timestamptz" | "timestamp_ntz" => 1_000,
        "timestamp_ns" | "timestamptz_ns" => 1,
        _ => return None,
    };
    let nanos =
        |time: NaiveDateTime| i128::from(time.and_utc().timestamp()) * 1_000_000_000 + i128::from(time.nanosecond());
    Some(Some((Scalar::Number(nanos(start).div_euclid(unit)), Scalar::Number((nanos(end) - 1).div_euclid(unit)))))
}

fn parse_period(text: &str) -> Option<(NaiveDateTime, NaiveDateTime)> {
    let instant =
        DateTime::parse_from_rfc3339(text).map(|time| time.naive_utc()).or_else(|_| text.replacen(' ', "T", 1).parse());
    if let Ok(instant) = instant {
        return Some((instant, instant.checked_add_signed(TimeDelta::nanoseconds(1))?));
    }
    let parts: Vec<u32> = text
        .split(['-', ' ', 'T'])
        .map(str::parse)
        .collect::<Result<_, _>>()
        .ok()
        .filter(|_| text.find('-').unwrap_or(text.len()) == 4)?;
    let part = |index: usize, default| parts.get(index).copied().unwrap_or(default);
    let start = NaiveDate::from_ymd_opt(parts[0] as i32, part(1, 1), part(2, 1))?.and_hms_opt(part(3, 0), 0, 0)?;
    let end = match parts.len() {
        1 => start + Months::new(12),
        2 => start + Months::new(1),
        3 => start + TimeDelta::days(1),
        4 => start + TimeDelta::hours(1),
        _ => return None,
    };
    Some((start, end))
}

fn parse_unscaled(kind: &str, text: &str) -> Option<i128> {
    let scale: usize = kind.split_once(',')?.1.trim_matches([' ', ')']).parse().ok().filter(|scale| *scale <= 38)?;
    // Java writes small decimals with an exponent, and zero as `0E-18`.
    let (text, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let scale = scale.checked_add_signed(exponent.parse::<i8>().ok()?.into())?;

    let (integer_part, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_number = text.contains(|c: char| c.is_ascii_digit()) && fraction.chars().all(|c| c.is_ascii_digit());
    let fraction = fraction.trim_end_matches('0');
    (is_number && fraction.len() <= scale).then(|| format!("{integer_part}{fraction:0<scale$}").parse().ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_bounds(kind: &str, text: &str) -> (i128, i128) {
        let Some((Scalar::Number(low), Scalar::Number(high))) = parse_filter_value(kind, text).unwrap() else {
            panic!("{text}")
        };
        (low, high)
    }

    #[test]
    fn filter_values_parse_to_inclusive_bounds() {
        assert_eq!(parse_bounds("date", "1970-02"), (31, 58));
        assert_eq!(parse_bounds("date", "1969-12-31"), (-1, -1));
        assert_eq!(parse_bounds("timestamptz", "'1970-01-02'"), (86_400_000_000, 172_799_999_999));
        assert_eq!(parse_bounds("timestamp", "1970-01-01-01"), (3_600_000_000, 7_199_999_999));
        assert_eq!(parse_bounds("timestamp", "1970-01-01T02:00:00+02:00"), (0, 0));
        assert_eq!(parse_bounds("decimal(9, 2)", "-1.5"), (-150, -150));
        assert_eq!(parse_bounds("decimal(38,18)", "0E-18"), (0, 0));
        assert_eq!(parse_bounds("decimal(38,9)", "1.50E-7"), (150, 150));
    }

    #[test]
    fn null_is_a_keyword_unless_quoted() {
        assert_eq!(parse_filter_value("string", "NULL").unwrap(), None);
        assert_eq!(parse_filter_value("string", "'null'").unwrap(), build_point_range(Scalar::Bytes(b"null".into())));
    }

    #[test]
    fn ambiguous_values_are_rejected() {
        for (kind, text) in [
            ("date", "01/02/2026"),
            ("date", "26-01-02"),
            ("date", "2026-01-02-05"),
            ("date", "20260102"),
            ("long", "1.5"),
            ("decimal(9,2)", "1.005"),
            ("long", ""),
            ("timestamp", "+262142-12-31T23:59:59.999999999"),
        ] {
            assert!(parse_filter_value(kind, text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_instant_matches_only_its_own_year_month_day_and_hour(
            micros in -30_000_000_000_000_000..30_000_000_000_000_000_i64,
            hours_apart in prop_oneof![-30..30_i64, -9_000..9_000_i64],
        ) {
            let instant = DateTime::from_timestamp_micros(micros).unwrap();
            let other = instant + TimeDelta::hours(hours_apart);
            prop_assert_eq!(parse_bounds("timestamptz", &instant.to_rfc3339()), (micros.into(), micros.into()));
            for pattern in ["%Y", "%Y-%m", "%F", "%F-%H", "%F %H"] {
                let [expected, input] = [instant, other].map(|time| time.format(pattern).to_string());
                let actual = get_overlap(&build_point_range(Scalar::Number(micros.into())), &parse_filter_value("timestamp", &input)?);
                prop_assert_eq!(actual, if expected == input { Overlap::Inside } else { Overlap::Outside });
            }
        }

        #[test]
        fn a_date_parses_to_days_since_epoch(day in -300_000..300_000_i64) {
            let input = (DateTime::UNIX_EPOCH + TimeDelta::days(day)).format("%F").to_string();
            prop_assert_eq!(parse_bounds("date", &input), (day.into(), day.into()));
        }

        #[test]
        fn a_decimal_is_parsed_exactly_or_rejected(input in "[-+.05]{0,6}") {
            let exact = input.parse::<f64>().ok().map(|value| value * 100.0).filter(|cents| (cents - cents.round()).abs() < 1e-6);
            let exact = exact.map(|cents| build_point_range(Scalar::Number(cents.round() as i128)));
            prop_assert_eq!(parse_filter_value("decimal(9,2)", &input).ok(), exact);
        }

        #[test]
        fn any_quoted_string_parses_verbatim(text in "(null|NULL|['\" ]|.){0,4}") {
            prop_assert_eq!(parse_filter_value("string", &format!("'{text}'"))?, build_point_range(Scalar::Bytes(text.into())));
        }
    }
}
