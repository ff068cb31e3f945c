//! The `[cards]` table: what is done about cards that are misused.

use super::value::{OneOrMany, SpanOrNever, Text, given};
use crate::prelude::*;
use crate::units::Span;
use crate::words::worded_enum;

/// How long a misuse of a card may last before Rota acts. `None` is never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardRules {
    /// The programs that never count as outside processes.
    pub ignore: Vec<String>,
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

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct CardsTable {
    ignore: Option<OneOrMany<Program>>,
    idle_after: Option<Text<Timeout>>,
    release_idle_after: Option<Text<Timeout>>,
    kill_outside_after: Option<Text<Timeout>>,
    detached: Option<Text<Timeout>>,
    logins: Option<Text<Logins>>,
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

/// A program's name, as `ps -e` shows it.
struct Program(String);

impl FromStr for Program {
    type Err = String;

    fn from_str(text: &str) -> Result<Program, String> {
        if text.trim().is_empty() || text.contains(['/', '*']) {
            return Err(format!(
                "`{text}` is not a program's name; write it without a folder or a pattern, as \"soffice.bin\""
            ));
        }
        Ok(Program(text.into()))
    }
}

impl CardsTable {
    pub fn rules(&self) -> CardRules {
        CardRules {
            ignore: self.ignore.iter().flat_map(|all| &all.0).map(|one| one.0.clone()).collect(),
            idle_after: given(self.idle_after).map_or(Some(Span::from_secs(1800)), |wait| wait.0),
            release_idle_after: given(self.release_idle_after).and_then(|wait| wait.0),
            kill_outside_after: given(self.kill_outside_after).and_then(|wait| wait.0),
            detached: given(self.detached).map_or(Some(Span::from_secs(3600)), |wait| wait.0),
            logins: given(self.logins).unwrap_or(Logins::Allow),
        }
    }
}
