//! What judges have said about a call, and what follows from that.

use serde::{Deserialize, Serialize, Serializer};

use super::Layer;
use crate::text_form::keywords;

keywords! {
    /// A judge's answer, or why it gave none.
    Said {
        Allow = "allow",
        Escalate = "escalate",
        Deny = "deny",
        Unsure = "unsure",
        Error = "error",
        TimedOut = "timed_out",
        CutOff = "cut_off",
        NoBudget = "no_budget",
        TooLarge = "too_large",
    }
}

/// From 0 to 1, in ten-thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "f64")]
#[schema(value_type = f64)]
pub struct Confidence(u16);

impl Confidence {
    /// No answer has it.
    pub const UNREACHABLE: Self = Self(u16::MAX);

    pub const fn percent(percent: u16) -> Self {
        Self(percent * 100)
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }
}

impl TryFrom<f64> for Confidence {
    type Error = &'static str;

    /// Rounds down, so that nothing is lifted over a threshold.
    fn try_from(fraction: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0)
            .contains(&fraction)
            .then_some(Self((fraction * 10_000.0 + 1e-6) as u16))
            .ok_or("expected a number from 0 to 1")
    }
}

impl Serialize for Confidence {
    /// An event's plain JSON is its RFC 8785 form, which writes 1 and not 1.0.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 10_000 {
            0 => serializer.serialize_u16(self.0 / 10_000),
            _ => serializer.serialize_f64(self.fraction()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Opinion {
    pub judge: Layer,
    pub answer: Said,
    /// The small judge's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<Confidence>,
    /// What is reserved for it, if its reply did not come in time.
    pub cost_micros: u64,
    pub latency_ms: u64,
}

/// The confidence from which each of the small judge's answers stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Thresholds {
    pub allow_at: Confidence,
    pub escalate_at: Confidence,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { allow_at: Confidence::percent(50), escalate_at: Confidence::percent(70) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Run(Layer),
    Deny(Layer),
    Person,
}

impl Opinion {
    /// `None` leaves it to the next judge, or to a person if there is none.
    pub fn decision(&self, thresholds: Thresholds) -> Option<Decision> {
        match (self.judge, self.answer) {
            (Layer::SmallJudge, Said::Allow) if self.confidence >= Some(thresholds.allow_at) => {
                Some(Decision::Run(self.judge))
            }
            (Layer::SmallJudge, Said::Escalate) if self.confidence >= Some(thresholds.escalate_at) => {
                Some(Decision::Person)
            }
            (Layer::LargeJudge, Said::Allow) => Some(Decision::Run(self.judge)),
            (Layer::LargeJudge, Said::Deny) => Some(Decision::Deny(self.judge)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Ruling {
    pub decision: Decision,
    /// In the order in which they were asked.
    pub opinions: Vec<Opinion>,
    /// The large judge's own words.
    pub reason: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_confidence_is_written_in_canonical_form_and_read_back() {
        for confidence in (0..=10_000).map(Confidence) {
            let text = crate::json::to_text(&confidence).unwrap();
            assert_eq!(text, crate::json::canonical(&confidence).unwrap());
            assert_eq!(serde_json::from_str::<Confidence>(&text).unwrap(), confidence);
        }
        assert!(Confidence::try_from(0.499_99).unwrap() < Confidence::percent(50));
        assert!([f64::NAN, -0.1, 1.5].into_iter().all(|number| Confidence::try_from(number).is_err()));
    }
}
