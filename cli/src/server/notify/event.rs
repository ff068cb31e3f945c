//! An event, and its wording for a program, a chat and a mailbox. Text from users and nodes enters a
//! sentence only through [`quoted`] or [`named`].

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rota_core::config::{Notify, NotifyEvent};
use rota_core::state::BookingNews;
use rota_core::view::JobView;
use rota_core::words::printable;
use serde::Serialize;
use serde_json::{Value, json};

use crate::server::shared::Shared;
use crate::store::{Notice, Receiver};
use crate::sys::clock;

const MAX_QUOTED_BYTES: usize = 400;
const MAX_SUBJECT_BYTES: usize = 200;
/// Mail's limit is 998.
const MAX_LINE_BYTES: usize = 900;
/// In Base64, this keeps an encoded word and its line within the limits of RFC 2047.
const ENCODED_WORD_BYTES: usize = 39;

pub struct Event {
    /// `None` for a test.
    kind: Option<NotifyEvent>,
    text: String,
    /// With the number of jobs that its record stands for.
    job: Option<(JobView, u32)>,
    fields: Value,
}

/// The first five fields keep the order in which scripts have always had them.
#[derive(Serialize)]
struct Json<'a> {
    event: String,
    time: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<&'a JobView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
    /// Only the command has this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    mail: Option<Option<&'a str>>,
    #[serde(flatten)]
    fields: &'a Value,
    event_id: u64,
    text: &'a str,
}

/// The mail that a job has asked for with `--mail-type`.
pub struct JobMail {
    /// As the user wrote it.
    pub to: String,
    pub addresses: Vec<String>,
}

impl Event {
    /// `text` is one sentence without its full stop, and `fields` is an object. Chat servers give a
    /// meaning to the keys `type`, `channel`, `username`, `priority`, `props`, `blocks` and
    /// `attachments`, so it must have none of those.
    pub fn new(kind: NotifyEvent, text: String, fields: Value) -> Event {
        Event { kind: Some(kind), text: printable(&text) + ".", job: None, fields }
    }

    pub fn of_booking(news: &BookingNews) -> Event {
        let is_plain = news.text.chars().all(|c| c.is_alphanumeric() || " :,;-()".contains(c));
        let what =
            if is_plain { shortened(&news.text, MAX_QUOTED_BYTES) } else { quoted(&news.text) };
        let text = format!("Booking {} {what}", named(&news.booking));
        let state = if news.is_whole { "whole" } else { "short" };
        Event::new(NotifyEvent::Booking, text, json!({ "booking": news.booking, "state": state }))
    }

    pub(super) fn test(sender: &str) -> Event {
        let text = format!("This is a test of Rota's alerts, sent by {}.", named(sender));
        Event { kind: None, text, job: None, fields: json!({}) }
    }

    pub(super) fn about(self, job: JobView, count: u32) -> Event {
        Event { job: Some((job, count)), ..self }
    }

    pub(super) fn is_of_job(&self) -> bool {
        self.job.is_some()
    }

    /// The receivers that the rules name for this event.
    pub(super) fn receivers(&self, notify: &Notify) -> Vec<Receiver> {
        self.kind.map_or_else(|| all_receivers(notify), |kind| receivers(notify, kind))
    }

    pub(super) fn notice(
        &self,
        shared: &Shared,
        serial: u64,
        receiver: &Receiver,
        mail: Option<&JobMail>,
    ) -> Notice {
        let json = |text: &str, mail| {
            let json = Json {
                event: self.kind.map_or("test".into(), |kind| kind.to_string()),
                time: shared.now.secs(),
                job: self.job.as_ref().map(|(job, _)| job),
                count: self.job.as_ref().map(|(_, count)| *count),
                mail,
                fields: &self.fields,
                event_id: serial,
                text,
            };
            serde_json::to_string(&json).expect("an event's fields are an object")
        };
        let addresses = match receiver {
            Receiver::Command | Receiver::Webhook => Vec::new(),
            Receiver::Mail(address) => vec![address.clone()],
            Receiver::JobMail(_) => mail.map_or(Vec::new(), |mail| mail.addresses.clone()),
        };
        let body = match receiver {
            Receiver::Command => json(&self.text, Some(mail.map(|mail| &*mail.to))) + "\n",
            Receiver::Webhook => json(&for_chat(&self.text), None),
            Receiver::Mail(_) | Receiver::JobMail(_) => self.letter(shared, &addresses),
        };
        Notice { time: shared.now, addresses, body }
    }

    /// sendmail adds the sender.
    fn letter(&self, shared: &Shared, addresses: &[String]) -> String {
        let subject = format!("[{}] {}", shared.config().name, self.text.trim_end_matches('.'));
        let time = clock::local(shared.now);
        format!(
            "To: {}\nSubject: {}\nDate: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n\
             {}\n\nFrom Rota on {}, at {}.\n",
            addresses.join(",\n "),
            header_text(&shortened(&subject, MAX_SUBJECT_BYTES)),
            time.strftime("%a, %d %b %Y %H:%M:%S %z"),
            in_lines(&self.text),
            shared.own_name,
            time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        )
    }
}

fn all_receivers(notify: &Notify) -> Vec<Receiver> {
    let command = notify.command.iter().map(|_| Receiver::Command);
    let webhook = notify.webhook.iter().map(|_| Receiver::Webhook);
    let mail = notify.mail.iter().map(|address| Receiver::Mail(address.to_string()));
    command.chain(webhook).chain(mail).collect()
}

pub fn receivers(notify: &Notify, kind: NotifyEvent) -> Vec<Receiver> {
    let mut receivers = all_receivers(notify);
    receivers.retain(|receiver| match receiver {
        Receiver::Command => notify.command_hears(kind),
        _ => notify.people_hear(kind),
    });
    receivers
}

/// Any text, as a code span, in which chats read no markup.
pub fn quoted(text: &str) -> String {
    format!("`{}`", shortened(&printable(text).replace('`', "'"), MAX_QUOTED_BYTES))
}

/// The name of a user or a node, which is quoted only if it could be taken for more than a word.
pub fn named(name: &str) -> String {
    let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '-');
    if is_word && name.len() <= MAX_QUOTED_BYTES { name.into() } else { quoted(name) }
}

fn shortened(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(max_bytes - 3)])
}

/// Slack and Mattermost read `<!channel>` and `<URL|label>` even in a code span, so those signs become
/// entities. A space of no width breaks up mentions and links for the chats that look into spans.
fn for_chat(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('@', "@\u{200b}").replace("](", "]\u{200b}(").replace("://", ":\u{200b}//")
}

/// Text that is not ASCII, or that a mail reader would decode, goes into encoded words (RFC 2047).
fn header_text(mut text: &str) -> String {
    if text.is_ascii() && !text.contains("=?") {
        return text.into();
    }
    let mut words = Vec::new();
    while !text.is_empty() {
        let (word, rest) = text.split_at(text.floor_char_boundary(ENCODED_WORD_BYTES));
        words.push(format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(word)));
        text = rest;
    }
    words.join("\n ")
}

fn in_lines(text: &str) -> String {
    let (mut lines, mut length) = (String::new(), 0);
    for word in text.split_inclusive(' ') {
        if length + word.len() > MAX_LINE_BYTES {
            lines.push('\n');
            length = 0;
        }
        lines += word;
        length += word.len();
    }
    lines
}
