//! The clock, and parsing of user-supplied times.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, Datelike, Local, NaiveDate, NaiveDateTime, SubsecRound, TimeDelta, Utc};
use interim::Dialect;

use super::{Error, Period, Result};

/// A UTC timestamp.
pub type Time = DateTime<Utc>;

/// The only source of the current time. Tests and the demo offset it; clones share the offset.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    offset_ms: Arc<AtomicI64>,
}

impl Clock {
    /// Truncated to milliseconds, the stored precision.
    pub fn now(&self) -> Time {
        (Utc::now() + TimeDelta::milliseconds(self.offset_ms.load(Ordering::Relaxed))).trunc_subsecs(3)
    }

    pub fn shift(&self, delta: TimeDelta) {
        self.offset_ms.fetch_add(delta.num_milliseconds(), Ordering::Relaxed);
    }
}

/// Parses a date with optional time and offset, an age such as `2h` or `2h ago`, or words such as `yesterday`.
pub fn parse_time(text: &str, now: Time) -> Result<Time> {
    let text = text.trim();
    if let Ok(age) = text.trim_end_matches("ago").parse::<Period>() {
        return Ok(now - age.to_delta());
    }
    let invalid = |reason: &str| {
        Error::invalid(format!("{text:?} {reason}; try 2026-03-01, \"2026-03-01 14:30 +01:00\" or \"2h ago\""))
    };
    // `interim` does not get numeric dates: it parses `+02` as two minutes and accepts the ambiguous 01/02/2026.
    if text.find('-') != Some(4) {
        // `interim` panics on an upper-case letter or a long word after a number.
        let words = Some(text.to_lowercase()).filter(|words| {
            !words.contains(['/', '+']) && words.split(|c: char| !c.is_alphabetic()).all(|word| word.len() < 16)
        });
        let parse_words =
            |words: String| interim::parse_date_string(&words, now.with_timezone(&Local), Dialect::Uk).ok();
        let time =
            words.and_then(parse_words).filter(|time| time.year() > 0).ok_or_else(|| invalid("is not a time"))?;
        return if time > now { Err(invalid("would be in the future")) } else { Ok(time.to_utc()) };
    }
    let text = text.to_uppercase().replace("UTC", "Z").replacen('T', " ", 1);
    let formats = ["%F %T%.f", "%F %R", "%F %I:%M %p"];
    if let Some(time) =
        formats.iter().find_map(|pattern| DateTime::parse_from_str(&text, &format!("{pattern} %#z")).ok())
    {
        return Ok(time.to_utc());
    }
    let local = formats.iter().find_map(|pattern| NaiveDateTime::parse_from_str(&text, pattern).ok());
    let local = local.or(text.parse::<NaiveDate>().ok().map(Into::into)).ok_or_else(|| invalid("is not a time"))?;
    let time = local.and_local_timezone(Local).single();
    time.map(|time| time.to_utc()).ok_or_else(|| invalid("needs an offset, because the clocks changed then"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_absolute_and_relative_times() {
        let now: Time = "2026-03-10T12:00:00Z".parse().unwrap();
        let parse = |text| parse_time(text, now).unwrap();
        assert_eq!(parse("2h ago"), now - TimeDelta::hours(2));
        assert_eq!(parse("3d"), now - TimeDelta::days(3));
        assert_eq!(parse("2026-03-10T14:00:00+02:00"), now);
        assert_eq!(parse("2026-03-01 14:30").with_timezone(&Local).format("%F %R").to_string(), "2026-03-01 14:30");
        for input in
            ["2026-03-10 14:00:00+02", "2026-03-10 12:00 UTC", "2026-03-10t12:00:00.000z", "2026-03-10 1:00pm +0100"]
        {
            assert_eq!(parse(input), now, "{input}");
        }
        assert_eq!(parse("Yesterday 9AM"), parse("yesterday 09:00"));
        for invalid_input in ["01/02/2026", "soon", "2026-03-01 25:30", "2026-03-01 14:30 PST", "friday"] {
            assert!(parse_time(invalid_input, now).is_err(), "{invalid_input}");
        }
    }
}
