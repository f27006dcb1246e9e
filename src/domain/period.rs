//! Durations for retention and schedules.

use std::fmt::{self, Display};
use std::str::FromStr;

use chrono::TimeDelta;

use super::{Error, Result};

const UNITS: [(u64, &str, &str); 4] =
    [(86_400, "d", "day"), (3_600, "h", "hour"), (60, "m", "minute"), (1, "s", "second")];

/// A duration in whole seconds, written as `7d`, `36h` or `1h 30m`. Parsing rejects more than [`Self::MAX`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(u64);

super::impl_string_serde!(Period);

impl Period {
    pub const MINUTE: Self = Self(60);
    pub const MAX: Self = Self::days(36_525);

    pub const fn minutes(minutes: u64) -> Self {
        Self(minutes * 60)
    }

    pub const fn days(days: u64) -> Self {
        Self(if days < 36_525 { days } else { 36_525 } * 86_400)
    }

    pub fn to_delta(self) -> TimeDelta {
        TimeDelta::seconds(self.0 as i64)
    }

    /// The count, symbol and name of the largest unit that divides the duration evenly.
    fn to_largest_unit(self) -> (u64, &'static str, &'static str) {
        let (unit_seconds, symbol, unit_name) =
            UNITS.into_iter().find(|unit| self.0.is_multiple_of(unit.0)).unwrap_or(UNITS[3]);
        (self.0 / unit_seconds, symbol, unit_name)
    }

    pub fn to_long_string(self) -> String {
        let (count, _, unit) = self.to_largest_unit();
        super::text::format_count(count, unit)
    }
}

impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason: &dyn Display| {
            Error::invalid(format!("{text:?} is not a duration such as 7d, 36h or 90m: {reason}"))
        };
        let period = Self(humantime::parse_duration(text.trim()).map_err(|error| invalid(&error))?.as_secs());
        if period > Self::MAX { Err(invalid(&"it is over 100 years")) } else { Ok(period) }
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit, _) = self.to_largest_unit();
        write!(f, "{count}{unit}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_print_in_their_largest_exact_unit() {
        for (input, expected_short, expected_words) in
            [("7 days", "7d", "7 days"), ("1h 30m", "90m", "90 minutes"), ("24h", "1d", "1 day")]
        {
            let period: Period = input.parse().unwrap();
            assert_eq!(
                (period.to_string().as_str(), period.to_long_string().as_str()),
                (expected_short, expected_words)
            );
        }
        assert!(["7", "-1d", "", "999y"].iter().all(|text| text.parse::<Period>().is_err()));
    }
}
