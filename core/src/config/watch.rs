//! The `[cards]` and `[notify]` tables: what is done about cards that are misused, and who hears.

use super::Keep;
use super::value::{OneOrMany, Text, given};
use crate::prelude::*;
use crate::units::Span;
use crate::words::worded_enum;

/// `None` is never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardRules {
    pub idle_after: Option<Span>,
    pub release_idle_after: Option<Span>,
    pub kill_outside_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notify {
    pub command: Vec<String>,
    pub events: Vec<Happening>,
}

worded_enum! {
    Happening { Start = "start", End = "end", Failure = "failure", Preemption = "preemption", Idle = "idle" }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct CardsTable {
    idle_after: Option<Text<Patience>>,
    release_idle_after: Option<Text<Patience>>,
    kill_outside_after: Option<Text<Patience>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct NotifyTable {
    command: OneOrMany<String>,
    events: Option<OneOrMany<Happening>>,
}

/// Many write 0 to mean "off", and here it would mean "at once".
#[derive(Clone, Copy)]
struct Patience(Option<Span>);

impl FromStr for Patience {
    type Err = String;

    fn from_str(text: &str) -> Result<Patience, String> {
        match text.parse()? {
            Keep(Some(Span::ZERO)) => {
                Err("0 would act at once; write a time such as \"10m\", or \"never\"".into())
            }
            Keep(span) => Ok(Patience(span)),
        }
    }
}

impl CardsTable {
    pub fn rules(&self) -> CardRules {
        CardRules {
            idle_after: given(self.idle_after).map_or(Some(Span::from_secs(1800)), |keep| keep.0),
            release_idle_after: given(self.release_idle_after).and_then(|keep| keep.0),
            kill_outside_after: given(self.kill_outside_after).and_then(|keep| keep.0),
        }
    }
}

impl NotifyTable {
    /// One string is a line for the shell.
    pub fn notify(&self) -> Result<Notify, &'static str> {
        use Happening::*;
        let command = match &self.command.0[..] {
            words if words.first().is_none_or(|first| first.trim().is_empty()) => {
                return Err("`command` names no program");
            }
            [line] => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            words => words.into(),
        };
        Ok(Notify {
            command,
            events: self
                .events
                .as_ref()
                .map_or(vec![Start, End, Failure, Preemption, Idle], |events| events.0.clone()),
        })
    }
}
