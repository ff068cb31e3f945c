//! The `[retention]` table.

use super::value::{Text, given};
use crate::prelude::*;
use crate::units::Span;

/// How long things are kept after a job's end; `None` is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub history: Option<Span>,
    pub output: Option<Span>,
    pub environment: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RetentionTable {
    history: Option<Text<Period>>,
    output: Option<Text<Period>>,
    environment: Option<Text<Period>>,
}

/// What is erased cannot be had back, so a spelling that could mean something longer is refused.
#[derive(Clone, Copy)]
struct Period(Option<Span>);

impl RetentionTable {
    pub fn retention(&self) -> Retention {
        let or_a_month = |period: Option<Text<Period>>| {
            given(period).map_or(Some(Span::from_secs(30 * 24 * 3600)), |period| period.0)
        };
        Retention {
            history: given(self.history).and_then(|period| period.0),
            output: or_a_month(self.output),
            environment: or_a_month(self.environment),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Period, String> {
        let lower = text.to_ascii_lowercase();
        let units: Vec<&str> = lower
            .split(|c: char| !c.is_ascii_alphabetic())
            .filter(|unit| !unit.is_empty())
            .collect();
        let advice = "write \"30d\" for a month, \"1min\" for a minute, or \"forever\"";
        match &units[..] {
            ["forever" | "never"] => Ok(Period(None)),
            [] => Err(format!("`{text}` needs a unit; {advice}")),
            _ if units.contains(&"m") && !units.iter().any(|unit| unit.starts_with(['h', 's'])) => {
                Err(format!("the m in `{text}` could be minutes or months; {advice}"))
            }
            _ => match text.parse() {
                Ok(span) => Ok(Period(Some(span))),
                Err(_) if lower.contains("mo") => Err(format!("months differ in length; {advice}")),
                Err(why) => Err(why),
            },
        }
    }
}
