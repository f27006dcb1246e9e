//! Formats a bin's status and drop coverage.

use super::Fields;
use crate::domain::text;
use crate::service::recycle_bin::{BinStatus, Coverage};

pub fn format_bin_status(bin: &BinStatus) -> String {
    let contents = format!(
        "{} · {} · {} a month",
        text::format_count(bin.entries, "entry"),
        text::format_bytes(bin.size.bytes),
        text::format_dollars(bin.monthly_cost)
    );
    match bin.retention {
        Some(period) => format!("Enabled · keeps {} · {contents}", period.to_long_string()),
        None if bin.entries > 0 => format!("No bin: drops are permanent · {contents}"),
        None => "No bin: drops are permanent".into(),
    }
}

pub fn describe_coverage(bin: &BinStatus) -> Fields {
    if bin.retention.is_none() {
        return vec![("To catch drops", format!("Enable the bin: `lakebin bin enable {}`.", bin.catalog))];
    }
    let Coverage { caught, noticed, advice } = bin.coverage.clone();
    vec![("Caught in full", caught), ("Only noticed", noticed), ("To close the gap", advice)]
}
