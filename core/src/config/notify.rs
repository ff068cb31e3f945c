//! The `[notify]` table: who hears of which events, and by which way.

use toml::Spanned;

use super::value::{OneOrMany, Text, given};
use super::{ConfigError, Source};
use crate::prelude::*;
use crate::words::worded_enum;

const MAX_ADDRESSES: usize = 32;
const MAX_ADDRESS_BYTES: usize = 254;
const MAX_URL_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notify {
    pub command: Option<Vec<String>>,
    pub webhook: Option<Webhook>,
    pub mail: Vec<MailAddress>,
    pub sendmail: Sendmail,
    events: Option<Vec<NotifyEvent>>,
}

worded_enum! {
    NotifyEvent {
        Start = "start", End = "end", Failure = "failure", Preemption = "preemption", Idle = "idle",
        Node = "node", Card = "card", Disk = "disk", Outside = "outside", Booking = "booking",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Sendmail {
    #[default]
    OfHost,
    /// A program and its first arguments.
    Named(Vec<String>),
    Off,
}

/// Whoever has the URL can post to the chat, so neither `Debug` nor an error shows it.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    url: String,
    host: String,
}

/// A mailbox or a local user. sendmail cannot take it for an option, a file, a pipe or a route, and
/// it cannot add to a header.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MailAddress(String);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct NotifyTable {
    command: Option<Spanned<OneOrMany<String>>>,
    webhook: Option<Text<Webhook>>,
    mail: Option<Spanned<OneOrMany<MailAddress>>>,
    sendmail: Option<Spanned<OneOrMany<String>>>,
    events: Option<Spanned<OneOrMany<NotifyEvent>>>,
}

impl NotifyEvent {
    pub fn is_of_job(self) -> bool {
        use NotifyEvent::{End, Failure, Idle, Preemption, Start};
        matches!(self, Start | End | Failure | Preemption | Idle)
    }
}

impl Notify {
    /// By default the command hears of jobs alone, since scripts count on a `job` in each event.
    pub fn command_hears(&self, event: NotifyEvent) -> bool {
        self.command.is_some() && self.lists(event).unwrap_or(event.is_of_job())
    }

    /// By default the webhook and mail tell of all but jobs, which are too many for people to read.
    pub fn people_hear(&self, event: NotifyEvent) -> bool {
        (self.webhook.is_some() || !self.mail.is_empty())
            && self.lists(event).unwrap_or(!event.is_of_job())
    }

    pub fn is_heard(&self, event: NotifyEvent) -> bool {
        self.command_hears(event) || self.people_hear(event)
    }

    /// Whether `--mail-type` goes to sendmail. A command is given that mail and may be sending it,
    /// so beside one the table must ask for sendmail.
    pub fn mails_for_jobs(&self) -> bool {
        match self.sendmail {
            Sendmail::OfHost => self.command.is_none() || !self.mail.is_empty(),
            Sendmail::Named(_) => true,
            Sendmail::Off => false,
        }
    }

    /// A command line may have a token in it.
    pub fn may_hold_secret(&self) -> bool {
        self.webhook.is_some()
            || self.command.is_some()
            || matches!(&self.sendmail, Sendmail::Named(words) if words.len() > 1)
    }

    fn lists(&self, event: NotifyEvent) -> Option<bool> {
        self.events.as_ref().map(|events| events.contains(&event))
    }
}

impl NotifyTable {
    pub fn notify(&self, source: &Source) -> Result<Notify, ConfigError> {
        let command = source.convert(&self.command, command)?;
        let webhook = given(self.webhook.clone());
        let sendmail = source.convert(&self.sendmail, sendmail)?.unwrap_or_default();
        let mail = source.convert(&self.mail, |listed| addresses(&listed.0, &sendmail))?;
        let mail = mail.unwrap_or_default();
        let events = source.convert(&self.events, |events| {
            if command.is_none() && webhook.is_none() && mail.is_empty() {
                return Err("nobody would hear of these; add `webhook`, `mail` or `command`");
            }
            Ok(events.0.clone())
        })?;
        Ok(Notify { command, webhook, mail, sendmail, events })
    }
}

/// A `command` of one string is a line for the shell.
fn command(words: &OneOrMany<String>) -> Result<Vec<String>, &'static str> {
    match &words.0[..] {
        words if names_no_program(words) => Err("`command` names no program"),
        [line] => Ok(vec!["/bin/sh".into(), "-c".into(), line.clone()]),
        words => Ok(words.into()),
    }
}

fn sendmail(words: &OneOrMany<String>) -> Result<Sendmail, &'static str> {
    match &words.0[..] {
        words if names_no_program(words) => Err("`sendmail` names no program"),
        [word] if word == "false" => Ok(Sendmail::Off),
        [word] if word == "true" => Ok(Sendmail::Named(vec!["sendmail".into()])),
        words => Ok(Sendmail::Named(words.into())),
    }
}

fn names_no_program(words: &[String]) -> bool {
    words.first().is_none_or(|first| first.trim().is_empty())
}

fn addresses(listed: &[MailAddress], sendmail: &Sendmail) -> Result<Vec<MailAddress>, String> {
    if listed.len() > MAX_ADDRESSES {
        return Err(format!("`mail` has at most {MAX_ADDRESSES} addresses; use a mailing list"));
    }
    if !listed.is_empty() && *sendmail == Sendmail::Off {
        return Err("no mail can be sent with `sendmail = false`".into());
    }
    Ok(listed.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect())
}

impl Webhook {
    pub fn secret_url(&self) -> &str {
        &self.url
    }

    pub fn host(&self) -> &str {
        &self.host
    }
}

impl FromStr for Webhook {
    type Err = String;

    fn from_str(text: &str) -> Result<Webhook, String> {
        let url = text.trim();
        match host_of(url) {
            Ok(host) => Ok(Webhook { url: url.into(), host: host.into() }),
            Err(why) => Err(format!(
                "`webhook` is not a URL, since {why}; write \"https://chat.example.edu/hooks/KEY\""
            )),
        }
    }
}

fn host_of(url: &str) -> Result<&str, &'static str> {
    let is_http = |scheme: &str| ["http", "https"].contains(&&*scheme.to_ascii_lowercase());
    let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| is_http(scheme)) else {
        return Err("it does not begin with https:// or http://");
    };
    if url.len() > MAX_URL_BYTES {
        return Err("it is too long");
    }
    if url.contains(|c: char| !c.is_ascii_graphic() || "<>\"`\\".contains(c)) {
        return Err("it has a space or another character that must be %-encoded");
    }
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let place = authority.rsplit('@').next().unwrap_or_default();
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !place.ends_with(']') => (host, Some(port)),
        _ => (place, None),
    };
    if port.is_some_and(|port| port.starts_with('+') || !matches!(port.parse::<u16>(), Ok(1..))) {
        return Err("its port is not a number from 1 to 65535");
    }
    if let Some(address) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'))
        && address.parse::<core::net::Ipv6Addr>().is_ok()
    {
        return Ok(address);
    }
    if !host.starts_with(|c: char| c.is_ascii_alphanumeric()) || !is_made_of(host, ".-_") {
        return Err("it names no host");
    }
    Ok(host)
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Webhook")
    }
}

impl FromStr for MailAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<MailAddress, String> {
        let (user, domain) = crate::text::split_optional(text, '@');
        let is_plain = text.len() <= MAX_ADDRESS_BYTES
            && !user.starts_with(['-', '.'])
            && is_made_of(user, ".-_+='")
            && domain.is_none_or(|domain| is_made_of(domain, ".-"));
        if is_plain {
            return Ok(MailAddress(text.into()));
        }
        if text.contains("://") {
            return Err("a URL is not a mail address".into());
        }
        let shown = crate::words::printable(text);
        Err(format!("`{shown}` is not one mail address, such as pat@example.edu"))
    }
}

impl Display for MailAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
