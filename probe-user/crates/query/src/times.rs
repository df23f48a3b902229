//! Times as people write them.

use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone,
};

const TIME_FORMS: &str = "write a time like 2026-03-01T09:30+01:00, '2026-03-01 09:30 Europe/Paris', \
    2026-03-01 (in the local zone), or 15m for that long ago";

pub fn check_order(since: Option<Timestamp>, until: Option<Timestamp>) -> Result<(), String> {
    match since.zip(until).filter(|(since, until)| since > until) {
        Some((since, until)) => Err(format!("--since ({since}) is after --until ({until})")),
        None => Ok(()),
    }
}

pub fn length(text: &str) -> Result<SignedDuration, &'static str> {
    let span = text.parse::<Span>().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    length.filter(SignedDuration::is_positive).ok_or("write it like 15m, 1h, 1d or 1w")
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let in_zone = |civil: &str, zone: TimeZone| {
        let zoned = zone.to_ambiguous_timestamp(civil.parse::<DateTime>().map_err(|_| TIME_FORMS)?);
        let twice = "that time comes twice or never in this zone, as the clocks change; give an offset such as +01:00";
        zoned.unambiguous().map_err(|_| twice.to_owned())
    };
    if let Ok(zoned) = text.parse::<ZonedDateTime>() {
        return Ok(zoned.timestamp());
    }
    if let Ok(exact) = text.parse().or_else(|_| text.replace(" +", "+").replace(" -", "-").parse())
    {
        return Ok(exact);
    }
    if let Ok(age) = text.parse::<Span>() {
        return ZonedDateTime::now()
            .checked_sub(age.abs())
            .map(|it| it.timestamp())
            .map_err(|it| it.to_string());
    }
    match text.rsplit_once(' ').filter(|(_, zone)| zone.starts_with(char::is_alphabetic)) {
        Some((civil, name)) => {
            let unknown =
                format!("{name} is not a time zone; use a name such as Europe/Paris, or an offset");
            in_zone(
                civil,
                TimeZone::get(name).or_else(|_| local_named(civil, name).ok_or(unknown))?,
            )
        }
        None if text.contains('[') => {
            Err(format!("its zone is not known, or does not fit its offset; {TIME_FORMS}"))
        }
        None => in_zone(text, TimeZone::system()),
    }
}

/// The local zone, if `name` is how `list` abbreviates it at that time.
fn local_named(civil: &str, name: &str) -> Option<TimeZone> {
    let zoned = TimeZone::system().to_zoned_datetime(civil.parse().ok()?).ok()?;
    (zoned.strftime("%Z").to_string() == name).then(TimeZone::system)
}
