//! Property tests of the parsers for names, locations, durations and times. `src/format/` tests partition values.

use chrono::{DateTime, FixedOffset, Local, TimeDelta};
use lakebin::domain::{Location, Name, Pattern, Period, Time, parse_time, text};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::simulation::is_long_run;

fn build_proptest_config() -> ProptestConfig {
    let (cases, rng_seed) = if is_long_run() { (20_000, RngSeed::Random) } else { (500, RngSeed::Fixed(1)) };
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Concatenates mostly `tokens`, because random text rarely passes a parser's first check.
fn arbitrary_concatenation(tokens: &'static [&'static str]) -> impl Strategy<Value = String> {
    let token = prop_oneof![9 => select(tokens).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    vec(token, 1..8).prop_map(|tokens| tokens.concat())
}

fn arbitrary_name_text() -> impl Strategy<Value = String> {
    arbitrary_concatenation(&["a", "B", ".", "\"", "`", " ", "\n", "*", "日", "\u{1b}", "\u{202e}"])
}

fn arbitrary_location_text() -> impl Strategy<Value = String> {
    let start = select(&["", "/", "file:", "file://", "s3://", "S3A://", "gs://", "abfss://c@", "wasb://"][..]);
    (start, arbitrary_concatenation(&["/", "/", "/", "t", "t_2", ".", "..", ":", "@", "%2F", " ", "#", "ä"]))
        .prop_map(|(start, rest)| format!("{start}{rest}"))
}

fn arbitrary_location() -> impl Strategy<Value = Location> {
    arbitrary_location_text().prop_filter_map("not a location", |text| text.parse().ok())
}

fn arbitrary_segments() -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(&["t", "t_2", "t.", "T", "t%2F"][..]), 0..4)
}

fn arbitrary_time_text() -> impl Strategy<Value = String> {
    const TOKENS: &[&str] = &[
        "2026",
        "-",
        "02",
        "31",
        "2026-03-01",
        "T",
        " ",
        ":",
        "14:30",
        "60",
        ".",
        "+",
        "Z",
        "99999999999",
        "4294967295",
        "18446744073709551615",
        "999999999",
        "d",
        "y",
        "ns",
        " days",
        " months",
        " years",
        " ago",
        "last ",
        "next ",
        "friday",
        "march",
        "PM",
        "daysdaysdaysdays",
    ];
    arbitrary_concatenation(TOKENS)
}

fn get_fixed_time() -> Time {
    "2026-03-10T12:00:00Z".parse().unwrap()
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn name_round_trips_through_display(catalog in arbitrary_name_text(), levels in vec(arbitrary_name_text(), 0..4)) {
        let name = Name::new(&catalog, levels);
        prop_assert_eq!(name.to_string().parse::<Name>()?, name);
    }

    #[test]
    fn parsed_name_has_no_empty_part(text in arbitrary_name_text()) {
        let parts = text.parse().map_or(Vec::new(), |name: Name| [&[name.catalog().into()], name.levels()].concat());
        prop_assert!(!parts.contains(&String::new()));
    }

    #[test]
    fn pattern_without_wildcards_matches_only_that_name(leaf in "[a-c_]{1,3}", other in "[a-c_]{1,3}") {
        prop_assert_eq!(leaf.parse::<Pattern>()?.matches(&Name::new("prod", ["sales", &other])), leaf == other);
    }

    #[test]
    fn printable_text_has_no_control_characters(text in arbitrary_name_text()) {
        let is_terminal_control = |c: char| c.is_control() || c == '\u{202e}';
        prop_assert!(!text::escape_control_characters(&text).contains(is_terminal_control));
    }

    /// The state database and the entry metadata files store these locations as text.
    #[test]
    fn location_and_derived_locations_round_trip(location in arbitrary_location()) {
        for candidate in [location.parent(), location.root(), location.join("x"), location] {
            prop_assert_eq!(&candidate.to_string().parse::<Location>()?, &candidate);
            prop_assert_eq!(&candidate.canonical().parse::<Location>()?, &candidate);
        }
    }

    #[test]
    fn maximum_length_locations_round_trip(depth in 120..130_usize, length in 3820..3860_usize) {
        if let Ok(location) = format!("/{}{}", "x".repeat(length), "/a".repeat(depth)).parse::<Location>() {
            prop_assert_eq!(location.parent().to_string().parse::<Location>()?, location.parent());
        }
    }

    #[test]
    fn trash_location_stays_inside_the_trash_and_is_reversible(directory in arbitrary_location()) {
        let file = directory.join("x");
        let trash = "/wh/.Trash/id".parse()?;
        let moved = file.to_trash_location(&trash);
        prop_assert!(trash.contains(&moved) && moved.canonical().split('/').all(|part| part != ".." && part != "."));
        prop_assert_eq!(moved.to_original_location(&trash), Some(file));
    }

    #[test]
    fn containment_compares_whole_segments_in_any_uri_form(
        (a, b) in (arbitrary_segments(), arbitrary_segments()),
        (one, other) in select(&[("s3://b/", "s3a://b//"), ("/", "file:/"), ("file:///", "/./")][..]),
    ) {
        let [directory, file] = [(one, &a), (other, &b)].map(|(root, parts)| format!("{root}{}", parts.join("/")));
        let (directory, file): (Location, Location) = (directory.parse()?, file.parse()?);
        prop_assert_eq!(directory.contains(&file), b.starts_with(&a));
        prop_assert_eq!(directory.digest() == file.digest(), a == b);
    }

    #[test]
    fn outermost_directories_cover_all_and_do_not_overlap(paths in vec(arbitrary_segments(), 0..8)) {
        let directories: Vec<Location> =
            paths.iter().map(|parts| format!("s3://b/{}", parts.join("/")).parse().unwrap()).collect();
        let outer = Location::remove_nested(directories.clone());
        let count_overlaps = |directory: &Location| outer.iter().filter(|outer| outer.overlaps(directory)).count();
        prop_assert!(directories.iter().all(|directory| count_overlaps(directory) == 1));
        prop_assert!(directories.iter().all(|directory| directory.is_within(&outer)));
    }

    #[test]
    fn duration_is_the_sum_of_its_parts(days in 0..36_000_i64, hours in 0..99_i64, minutes in 0..999_i64) {
        let period: Period = format!(" {days} days {hours}h{minutes}m").parse()?;
        prop_assert_eq!(period.to_delta(), TimeDelta::minutes((days * 24 + hours) * 60 + minutes));
        prop_assert_eq!(period.to_string().parse::<Period>()?, period);
        prop_assert_eq!(parse_time(&format!("{period} ago"), get_fixed_time())?, get_fixed_time() - period.to_delta());
    }

    #[test]
    fn any_text_is_a_duration_or_a_time_in_range_or_is_refused(text in arbitrary_time_text()) {
        prop_assert!(text.parse::<Period>().ok().is_none_or(|period| period <= Period::MAX));
        // Requests carry a time as RFC 3339, and plans print it.
        if let Ok(time) = parse_time(&text, get_fixed_time()) {
            prop_assert_eq!(DateTime::parse_from_rfc3339(&time.to_rfc3339())?, time);
        }
    }

    /// A user copies a time from the history into `--at`.
    #[test]
    fn formatted_time_round_trips(seconds in 100_000_000..4_000_000_000_i64, quarter_hours in -48..56_i32) {
        let time = Time::from_timestamp(seconds, 0).unwrap();
        let zoned = time.with_timezone(&FixedOffset::east_opt(quarter_hours * 900).unwrap());
        for formatted in [text::format_exact_time(time), zoned.to_rfc3339(), zoned.format("%F %T %:z").to_string()] {
            prop_assert_eq!(parse_time(&formatted, get_fixed_time())?, time, "{}", formatted);
        }
        let minute = parse_time(&zoned.format("%F %R %:z").to_string(), get_fixed_time())?;
        prop_assert_eq!(minute.timestamp(), seconds - seconds % 60);
    }

    #[test]
    fn date_is_the_start_of_that_day(year in 1980..2100_i32, month in 1..=12_u32, day in 1..=28_u32) {
        let date = format!("{year}-{month:02}-{day:02}");
        let parsed = parse_time(&date, get_fixed_time())?;
        prop_assert_eq!(parsed.with_timezone(&Local).format("%F").to_string(), date.clone());
        prop_assert_ne!((parsed - TimeDelta::seconds(1)).with_timezone(&Local).format("%F").to_string(), date);
    }
}
