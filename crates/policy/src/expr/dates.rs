//! Timestamps, durations and calendars. Where a timestamp is expected, a string that holds one will do.

use checkrein_core::Zone;
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};
use rust_decimal::Decimal;

use super::functions::{Function, function};
use super::{Fault, Machine, Val};
use crate::source::parse_duration;

const HOUR_MILLIS: i64 = 3_600_000;
const DAY_MILLIS: i64 = 24 * HOUR_MILLIS;
/// The year 5138 in seconds, but only 1973 in milliseconds: a larger number is not in seconds.
const LARGEST_UNIX_SECONDS: i64 = 100_000_000_000;

pub(super) const FUNCTIONS: &[Function] = &[
    function("timestamp", "string_or_unix_seconds, zone?", |machine, args| {
        Ok(Val::Time(time_in(&args[0], &zone(machine, args.get(1))?)?))
    }),
    function("duration", "string", |_, args| {
        let span = parse_duration(args[0].as_text()?);
        span.map(Val::Span).ok_or_else(|| Fault::new("expected a duration such as '90s', '24h' or '30d'"))
    }),
    function("days_since", "time", |machine, args| between(machine, &args[0], &machine.now()?, DAY_MILLIS)),
    function("days_until", "time", |machine, args| between(machine, &machine.now()?, &args[0], DAY_MILLIS)),
    function("days_between", "from, to", |machine, args| between(machine, &args[0], &args[1], DAY_MILLIS)),
    function("hours_since", "time", |machine, args| between(machine, &args[0], &machine.now()?, HOUR_MILLIS)),
    function("hours_until", "time", |machine, args| between(machine, &machine.now()?, &args[0], HOUR_MILLIS)),
    function("hours_between", "from, to", |machine, args| between(machine, &args[0], &args[1], HOUR_MILLIS)),
    function("add_days", "time, days", |machine, args| shift(machine, args, jiff::Span::try_days)),
    function("add_months", "time, months", |machine, args| shift(machine, args, jiff::Span::try_months)),
    function("date", "time, zone?", |machine, args| Ok(zoned(machine, args)?.date().to_string().into())),
    // These number months, days and weekdays as CEL does.
    function("getFullYear", "time, zone?", |machine, args| Ok(number(zoned(machine, args)?.year()))),
    function("getMonth", "time, zone?", |machine, args| Ok(number(zoned(machine, args)?.month() - 1))),
    function("getDate", "time, zone?", |machine, args| Ok(number(zoned(machine, args)?.day()))),
    function("getDayOfWeek", "time, zone?", |machine, args| {
        Ok(number(zoned(machine, args)?.weekday().to_sunday_zero_offset()))
    }),
    function("getHours", "time_or_duration, zone?", |machine, args| {
        part(machine, args, ZonedDateTime::hour, SignedDuration::as_hours)
    }),
    function("getMinutes", "time_or_duration, zone?", |machine, args| {
        part(machine, args, ZonedDateTime::minute, SignedDuration::as_mins)
    }),
    function("getSeconds", "time_or_duration, zone?", |machine, args| {
        part(machine, args, ZonedDateTime::second, SignedDuration::as_secs)
    }),
];

fn number(value: impl Into<Decimal>) -> Val {
    Val::Number(value.into())
}

/// Whether it is a string that starts as `2027-01-31` does.
pub(super) fn is_date(value: &Val) -> bool {
    let fits = |(byte, form): (&u8, u8)| if form == b'-' { *byte == b'-' } else { byte.is_ascii_digit() };
    let start = value.as_text().ok().and_then(|text| text.as_bytes().get(..10));
    start.is_some_and(|start| start.iter().zip(*b"0000-00-00").all(fits))
}

pub(super) fn time(machine: &Machine<'_>, value: &Val) -> Result<Timestamp, Fault> {
    time_in(value, &machine.zone)
}

fn time_in(value: &Val, zone: &Zone) -> Result<Timestamp, Fault> {
    let unreadable =
        || Fault::new("expected a date such as '2027-01-31' or '2027-01-31T09:00:00Z', or Unix seconds");
    match value {
        Val::Time(time) => Ok(*time),
        Val::Number(seconds) if seconds.abs() < LARGEST_UNIX_SECONDS.into() => {
            let millis = Val::Number((seconds * Decimal::ONE_THOUSAND).trunc()).as_integer()?;
            Timestamp::from_millisecond(millis).map_err(|_| unreadable())
        }
        Val::Text(text) => {
            let pieces = Pieces::parse(text.as_bytes()).map_err(|_| unreadable())?;
            let local = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
            let own_zone = pieces
                .to_numeric_offset()
                .map(Zone::fixed)
                .or(pieces.to_time_zone().map_err(|_| unreadable())?);
            own_zone.as_ref().unwrap_or(zone).to_timestamp(local).map_err(|_| unreadable())
        }
        _ => Err(unreadable()),
    }
}

fn zone(machine: &Machine<'_>, name: Option<&Val>) -> Result<Zone, Fault> {
    let Some(name) = name else { return Ok(machine.zone.clone()) };
    Zone::get(name.as_text()?).map_err(|_| Fault::new("expected a time zone such as 'Europe/Berlin'"))
}

fn zoned(machine: &Machine<'_>, args: &[Val]) -> Result<ZonedDateTime, Fault> {
    let zone = zone(machine, args.get(1))?;
    Ok(time_in(&args[0], &zone)?.to_zoned_datetime(zone))
}

/// With its fraction, so that a window of 30 days closes after exactly 30 days.
fn between(machine: &Machine<'_>, from: &Val, to: &Val, unit_millis: i64) -> Result<Val, Fault> {
    let millis = time(machine, to)?.as_millisecond() - time(machine, from)?.as_millisecond();
    Ok(Val::Number(Decimal::from(millis) / Decimal::from(unit_millis)))
}

fn shift(
    machine: &Machine<'_>,
    args: &[Val],
    unit: fn(jiff::Span, i64) -> Result<jiff::Span, jiff::Error>,
) -> Result<Val, Fault> {
    let start = time(machine, &args[0])?.to_zoned_datetime(machine.zone.clone());
    let shifted = unit(jiff::Span::new(), args[1].as_integer()?).and_then(|span| start.checked_add(span));
    shifted.map(|shifted| Val::Time(shifted.timestamp())).map_err(|_| Fault::overflow())
}

fn part(
    machine: &Machine<'_>,
    args: &[Val],
    of_time: fn(&ZonedDateTime) -> i8,
    of_span: fn(&SignedDuration) -> i64,
) -> Result<Val, Fault> {
    match &args[0] {
        Val::Span(span) => Ok(number(of_span(span))),
        _ => Ok(number(of_time(&zoned(machine, args)?))),
    }
}
