//! The `[cards]` and `[notify]` tables: what is done about cards that are misused, and who hears.

use super::value::{OneOrMany, SpanOrNever, Text, given};
use crate::prelude::*;
use crate::units::Span;
use crate::words::worded_enum;

/// How long a misuse of a card may last before Rota acts. `None` is never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardRules {
    pub idle_after: Option<Span>,
    pub release_idle_after: Option<Span>,
    pub kill_outside_after: Option<Span>,
    pub detached: Option<Span>,
    pub logins: Logins,
}

worded_enum! {
    /// Whether a process in someone's login may open a card.
    Logins { Allow = "allow", Deny = "deny" }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notify {
    pub command: Vec<String>,
    pub events: Vec<NotifyEvent>,
}

worded_enum! {
    NotifyEvent { Start = "start", End = "end", Failure = "failure", Preemption = "preemption", Idle = "idle" }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct CardsTable {
    idle_after: Option<Text<Timeout>>,
    release_idle_after: Option<Text<Timeout>>,
    kill_outside_after: Option<Text<Timeout>>,
    detached: Option<Text<Timeout>>,
    logins: Option<Text<Logins>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct NotifyTable {
    command: OneOrMany<String>,
    events: Option<OneOrMany<NotifyEvent>>,
}

/// A duration other than 0. Many write 0 to mean "off", and here it would mean "at once".
#[derive(Clone, Copy)]
struct Timeout(Option<Span>);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Timeout, String> {
        match text.parse()? {
            SpanOrNever(Some(Span::ZERO)) => {
                Err("0 would act at once; write a time such as \"10m\", or \"never\"".into())
            }
            SpanOrNever(span) => Ok(Timeout(span)),
        }
    }
}

impl CardsTable {
    pub fn rules(&self) -> CardRules {
        CardRules {
            idle_after: given(self.idle_after).map_or(Some(Span::from_secs(1800)), |wait| wait.0),
            release_idle_after: given(self.release_idle_after).and_then(|wait| wait.0),
            kill_outside_after: given(self.kill_outside_after).and_then(|wait| wait.0),
            detached: given(self.detached).map_or(Some(Span::from_secs(3600)), |wait| wait.0),
            logins: given(self.logins).unwrap_or(Logins::Allow),
        }
    }
}

impl NotifyTable {
    /// A `command` of one string is a line for the shell.
    pub fn notify(&self) -> Result<Notify, &'static str> {
        use NotifyEvent::{End, Failure, Idle, Preemption, Start};
        let command = match &self.command.0[..] {
            words if words.first().is_none_or(|first| first.trim().is_empty()) => {
                return Err("`command` names no program");
            }
            [line] => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            words => words.into(),
        };
        let all = || vec![Start, End, Failure, Preemption, Idle];
        let events = self.events.as_ref().map_or_else(all, |events| events.0.clone());
        Ok(Notify { command, events })
    }
}
