//! Sizes, lengths of time and percentages, as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
pub const TIB: usize = 1 << 40;

/// A number of bytes, or a string such as "64 MiB".
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size<const LEAST: usize = KIB, const MOST: usize = { 64 * GIB }>(pub usize);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "Size")]
pub struct RingSize(pub usize);

/// Such as "90s", "12 hours" or "30d".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Length(pub Duration);

/// Such as "2.5%", as a fraction.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Percentage(pub f64);

fn text(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

impl<const LEAST: usize, const MOST: usize> TryFrom<toml::Value> for Size<LEAST, MOST> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = text(&value);
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kib" => Some(KIB),
            "m" | "mib" => Some(MIB),
            "g" | "gib" => Some(GIB),
            "t" | "tib" => Some(TIB),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            _ => None,
        };
        let in_words = |bytes: usize| {
            let power = bytes.ilog2() / 10;
            format!(
                "{} {}",
                bytes >> (10 * power),
                ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]
            )
        };
        match number
            .trim()
            .parse::<f64>()
            .ok()
            .zip(scale)
            .map(|(it, scale)| (it * scale as f64) as usize)
        {
            Some(bytes) if (LEAST..=MOST).contains(&bytes) => Ok(Size(bytes)),
            Some(_) => {
                Err(format!("{text} is not between {} and {}", in_words(LEAST), in_words(MOST)))
            }
            None => Err(format!("{text:?} is not a size; write it like \"64 MiB\"")),
        }
    }
}

impl TryFrom<Size> for RingSize {
    type Error = &'static str;

    fn try_from(Size(bytes): Size) -> Result<RingSize, &'static str> {
        let is_valid = bytes.is_power_of_two() && (MIB..=GIB).contains(&bytes);
        is_valid
            .then_some(RingSize(bytes))
            .ok_or("the ring's size is a power of two from 1 MiB to 1 GiB")
    }
}

impl TryFrom<toml::Value> for Length {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Length, String> {
        const MOST: Duration = Duration::from_secs(36_500 * 86_400);
        let text = text(&value);
        let length = text
            .parse::<Span>()
            .ok()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let length = length.and_then(|length| Duration::try_from(length).ok());
        length.filter(|length| (Duration::from_secs(1)..=MOST).contains(length)).map(Length).ok_or(format!(
            "{text:?} is not a time from 1s to 36500d; write it like \"90s\", \"15m\", \"12h\" or \"30d\", \
             with months and years in days"
        ))
    }
}

impl TryFrom<toml::Value> for Percentage {
    type Error = String;

    /// A bare 0.5 could mean either of two things.
    fn try_from(value: toml::Value) -> Result<Percentage, String> {
        let text = text(&value);
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|&percent| percent > 0.0 && percent <= 100.0);
        percent.map(|percent| Percentage(percent / 100.0)).ok_or(format!(
            "{text:?} is not a percentage above 0 and at most 100; write it like \"2.5%\""
        ))
    }
}
