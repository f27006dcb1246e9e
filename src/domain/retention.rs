//! Retention policies and entry expiry.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Entry, EntryState, Error, Name, Pattern, Period, Reason, Result, Time};

/// How long a catalog's bin retains its entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Retention {
    pub period: Period,
    /// The first rule that matches a name applies. A rule can only shorten the period.
    pub rules: Vec<Rule>,
}

/// A retention period for the names that match `pattern`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rule {
    pub pattern: Pattern,
    pub period: Period,
}

impl Retention {
    pub const DEFAULT_PERIOD: Period = Period::days(7);

    pub fn validate(&self) -> Result<()> {
        match self.rules.iter().map(|rule| rule.period).chain([self.period]).find(|period| *period < Period::MINUTE) {
            Some(too_short) => Err(Error::invalid(Reason::RetentionBelowMinimum { period: too_short })),
            None => Ok(()),
        }
    }

    /// The shortest period of any name.
    pub fn get_min_period(&self) -> Period {
        self.rules.iter().map(|rule| rule.period).fold(self.period, Period::min)
    }

    pub fn get_period(&self, name: &Name) -> Period {
        let rule = self.rules.iter().find(|rule| rule.pattern.matches(name));
        rule.map_or(self.period, |rule| rule.period.min(self.period))
    }
}

impl Entry {
    /// The expiry time, ignoring holds. `None` for a drop detected outside lakebin, or if `retention` is `None`.
    pub fn expires_at(&self, retention: Option<&Retention>) -> Option<Time> {
        if self.purge {
            return Some(self.dropped_at);
        }
        retention
            .filter(|_| self.detected_drop().is_none())
            .map(|retention| self.dropped_at + retention.get_period(&self.name).to_delta())
    }

    /// Whether the entry has expired, or its deletion has started and must be completed.
    pub fn is_due_for_deletion(&self, retention: Option<&Retention>, now: Time) -> bool {
        match self.state {
            EntryState::Deleting => true,
            EntryState::SoftDeleted => !self.on_hold && self.expires_at(retention).is_some_and(|time| time <= now),
            EntryState::Dropping | EntryState::Recovering => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_matching_rule_applies_and_cannot_extend_period() {
        let rule = |pattern: &str, days| Rule { pattern: pattern.parse().unwrap(), period: Period::days(days) };
        let retention =
            Retention { period: Period::days(7), rules: vec![rule("keep_*", 30), rule("tmp.*", 1), rule("*", 3)] };
        let get_period = |name: &str| retention.get_period(&name.parse().unwrap());
        assert_eq!(
            [get_period("c.tmp.keep_me"), get_period("c.tmp.x"), get_period("c.db.x")],
            [7, 1, 3].map(Period::days)
        );
    }
}
