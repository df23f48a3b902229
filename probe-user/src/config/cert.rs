//! The `[cert]` table.

use std::{path::PathBuf, str::FromStr, time::Duration};

use serde::Deserialize;

use super::units::Length;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cert {
    pub alpha: Option<Fraction>,
    pub false_alarm_rate: Option<Fraction>,
    pub model: Option<PathBuf>,
    pub terms: Option<PathBuf>,
    /// The name of the business key whose value is a pathway's task category.
    pub category_key: String,
    /// What the service's metrics cover.
    pub window: Length,
}

impl Default for Cert {
    fn default() -> Cert {
        let category_key = "category".to_owned();
        Cert {
            alpha: None,
            false_alarm_rate: None,
            model: None,
            terms: None,
            category_key,
            window: Length(Duration::from_secs(3600)),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Fraction(pub f64);

const RANGE: &str = "it is a number above 0 and at most 1";

impl TryFrom<f64> for Fraction {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Fraction, &'static str> {
        (value > 0.0 && value <= 1.0).then_some(Fraction(value)).ok_or(RANGE)
    }
}

impl FromStr for Fraction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Fraction, &'static str> {
        pathprobe_cert::parse_score(text).map_err(|_| RANGE)?.try_into()
    }
}
