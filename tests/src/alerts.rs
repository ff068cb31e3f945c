//! Stand-ins for those who get alerts: a chat server on loopback, and a sendmail.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::{Lab, Value, until};

/// The path of the webhook's URL, which must show nowhere.
pub const HOOK_KEY: &str = "k3y-of-the-hook";

/// A webhook's receiver.
pub struct Receiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
}

struct Inbox {
    status: u16,
    accepted: Vec<Value>,
    refusals: usize,
}

impl Receiver {
    pub fn start() -> Receiver {
        Receiver::behind("http", |client| client)
    }

    /// `wrap` puts a layer such as TLS on each connection.
    pub fn behind<S: Read + Write>(
        scheme: &str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}/hooks/{HOOK_KEY}", listener.local_addr().unwrap());
        let inbox = Arc::new(Mutex::new(Inbox { status: 200, accepted: Vec::new(), refusals: 0 }));
        let shared = inbox.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // A server that is killed leaves its request unfinished.
                let _ = answer(wrap(client), &shared);
            }
        });
        Receiver { url, inbox }
    }

    /// With any status but 200, it keeps nothing.
    pub fn answer_with(&self, status: u16) {
        self.inbox.lock().unwrap().status = status;
    }

    pub fn refusals(&self) -> usize {
        self.inbox.lock().unwrap().refusals
    }

    pub fn events(&self) -> Vec<Value> {
        self.inbox.lock().unwrap().accepted.clone()
    }

    /// Each event in a few words, as `node ws2 silent`, `card ws1:0 healthy` or `end 12`.
    pub fn heard(&self) -> Vec<String> {
        let summary = |event: &Value| {
            let subject = if event["card"].is_null() { &event["node"] } else { &event["card"] };
            let words = [&event["event"], subject, &event["state"], &event["job"]["id"]];
            let words = words.iter().filter(|word| !word.is_null()).map(ToString::to_string);
            words.collect::<Vec<_>>().join(" ").replace('"', "")
        };
        self.events().iter().map(summary).collect()
    }

    /// Waits for as many events as are expected, which must be all that have come.
    #[track_caller]
    pub fn await_heard(&self, expected: &[&str]) {
        until(&format!("{expected:?} are heard"), || self.events().len() >= expected.len());
        assert_eq!(self.heard(), expected);
    }
}

fn answer(mut client: impl Read + Write, inbox: &Mutex<Inbox>) -> io::Result<()> {
    let (mut request, mut head) = (BufReader::new(&mut client), String::new());
    while request.read_line(&mut head)? > "\r\n".len() {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    request.read_exact(&mut body)?;
    let is_sound = head.starts_with(&format!("post /hooks/{HOOK_KEY} "))
        && head.contains("content-type: application/json");
    let mut inbox = inbox.lock().unwrap();
    let status = if is_sound { inbox.status } else { 404 };
    if status == 200 {
        inbox.accepted.push(serde_json::from_slice(&body)?);
    } else {
        inbox.refusals += 1;
    }
    let response = format!("HTTP/1.1 {status} Whatever\r\nContent-Length: 2\r\n\r\nok");
    client.write_all(response.as_bytes())
}

/// What sendmail was given.
#[derive(Debug)]
pub struct Letter {
    pub arguments: String,
    pub headers: String,
    pub body: String,
}

impl Lab {
    /// Puts a sendmail on the PATH of the server, which is not yet running. It fails for an address
    /// while there is a file `down-ADDRESS`.
    pub fn add_sendmail(&mut self) {
        let folder = self.path("").display().to_string();
        let script = format!(
            "#!/bin/sh\ncd {folder}; [ -e \"down-$2\" ] && exit 75\n\
             {{ echo \"$@\"; cat; printf '\\f'; }} >letter-$$; cat letter-$$ >>letters\n"
        );
        self.write("mail/script", script);
        self.install(self.path("mail/script"), "mail/sendmail");
        let path = format!("{}:{}", self.path("mail").display(), std::env::var("PATH").unwrap());
        self.server_env.push(("PATH", path.into()));
    }

    pub fn letters(&self) -> Vec<Letter> {
        let letter = |text: &str| {
            let (arguments, message) = text.strip_suffix('\x0c')?.split_once('\n')?;
            let (headers, body) = message.split_once("\n\n")?;
            Some(Letter { arguments: arguments.into(), headers: headers.into(), body: body.into() })
        };
        self.read("letters").split_inclusive('\x0c').filter_map(letter).collect()
    }

    #[track_caller]
    pub fn await_letters(&self, count: usize) -> Vec<Letter> {
        until(&format!("{count} letters have come"), || self.letters().len() >= count);
        self.letters()
    }
}
