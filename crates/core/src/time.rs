use std::fmt;
use std::ops::Add;
use std::time::Duration;

pub use jiff::civil::Date as Day;
pub use jiff::tz::TimeZone as Zone;
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Displays as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    #[must_use]
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(whole_millis(span)))
    }

    /// The start of `day` in UTC.
    pub fn at_start_of(day: Day) -> Self {
        Self(day.duration_since(Day::constant(1970, 1, 1)).as_secs().saturating_mul(1000))
    }

    /// When the day after `day` begins in `zone`.
    pub fn at_end_of(day: Day, zone: &Zone) -> Self {
        let next = day.tomorrow().and_then(|next| next.to_zoned_datetime(zone.clone()));
        Self(next.map_or(i64::MAX, |next| next.timestamp().as_millisecond()))
    }

    /// As a clock in `zone` shows it, in a `strftime` format.
    pub fn in_zone(self, zone: &Zone, format: &str) -> String {
        jiff::Timestamp::from(self).to_zoned_datetime(zone.clone()).strftime(format).to_string()
    }

    /// Reads the form in which it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(|time: jiff::Timestamp| Self(time.as_millisecond()))
    }

    pub fn day(self, zone: &Zone) -> Day {
        zone.to_datetime(self.into()).date()
    }
}

fn whole_millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(span)))
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self::from_millisecond(time.0).unwrap_or(Self::MAX)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from(*self))
    }
}

/// Stores a value in the form in which it is displayed.
pub(crate) mod as_text {
    use std::fmt::Display;
    use std::marker::PhantomData;
    use std::str::FromStr;

    use serde::{Deserializer, Serializer};

    use crate::text_form::Parsing;

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        deserializer.deserialize_str(Parsing(PhantomData))
    }
}

/// Stores a `Duration` as whole milliseconds.
pub(crate) mod as_millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(super::whole_millis(*span))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}
