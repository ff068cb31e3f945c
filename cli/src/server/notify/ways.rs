//! Sending one notice: to a command, to sendmail or to a webhook. No error names the webhook's URL.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rota_core::config::{Notify, Sendmail, Webhook};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::payload::find_program;
use crate::server::shared::Shared;
use crate::store::{Notice, Receiver};
use crate::sys;
use crate::wire::tls;

const TIMEOUT: Duration = Duration::from_secs(30);
/// An ordinary user's PATH often lacks these.
const SENDMAIL_PATHS: [&str; 2] = ["/usr/sbin/sendmail", "/usr/lib/sendmail"];
/// From sysexits.h.
const EX_TEMPFAIL: i32 = 75;
/// `EX_DATAERR` and `EX_NOUSER`, with which sendmail refuses one message.
const BAD_LETTER: [i32; 2] = [65, 67];
/// The statuses with which a webhook refuses one message. Any other may be mended at either end.
const BAD_POST: [u16; 3] = [400, 413, 422];

pub enum Way {
    Command { words: Vec<String>, rules_file: PathBuf },
    Mail { notify: Notify, rules_file: PathBuf },
    Webhook(Webhook),
}

pub struct Failure {
    /// Follows the receiver's name in a sentence.
    pub why: String,
    /// Whether the notice should be sent again.
    pub may_pass: bool,
}

impl Failure {
    fn passing(why: String) -> Failure {
        Failure { why, may_pass: true }
    }
}

pub fn describe(receiver: &Receiver) -> String {
    match receiver {
        Receiver::Command => "the notify command".into(),
        Receiver::Webhook => "the webhook".into(),
        Receiver::Mail(address) => format!("mail to {address}"),
        Receiver::JobMail(user) => format!("mail for the jobs of {user}"),
    }
}

impl Way {
    /// `None` if the rules no longer have this receiver.
    pub fn to(receiver: &Receiver, shared: &Shared) -> Option<Way> {
        let (notify, rules_file) = (&shared.config().notify, shared.instance.config.clone());
        let is_mailed = match receiver {
            Receiver::Command => {
                return Some(Way::Command { words: notify.command.clone()?, rules_file });
            }
            Receiver::Webhook => return notify.webhook.clone().map(Way::Webhook),
            Receiver::Mail(address) => notify.mail.iter().any(|it| it.to_string() == *address),
            Receiver::JobMail(_) => notify.mails_for_jobs(),
        };
        is_mailed.then(|| Way::Mail { notify: notify.clone(), rules_file })
    }

    pub async fn send(self, notice: Notice) -> Result<(), Failure> {
        match self {
            Way::Command { words, rules_file } => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]);
                // Scripts fail for reasons of their own, and one that hangs may have done its work.
                let Some(status) = run(command, &rules_file, &notice.body).await? else {
                    return Err(Failure { why: killed(), may_pass: false });
                };
                check(status, "failed", status.code() == Some(EX_TEMPFAIL))
            }
            Way::Mail { notify, rules_file } => {
                let program = find_sendmail(&notify, &rules_file)
                    .map_err(|why| Failure::passing(format!("cannot be sent: {why}")))?;
                let mut command = Command::new(program);
                if let Sendmail::Named(words) = &notify.sendmail {
                    command.args(&words[1..]);
                }
                // With -i, a line of one dot does not end the message.
                command.arg("-i").args(&notice.addresses);
                let Some(status) = run(command, &rules_file, &notice.body).await? else {
                    return Err(Failure::passing(format!("failed: sendmail {}", killed())));
                };
                let is_refused = status.code().is_some_and(|code| BAD_LETTER.contains(&code));
                check(status, "failed in sendmail", !is_refused)
            }
            Way::Webhook(webhook) => {
                let posted = tokio::task::spawn_blocking(move || post(&webhook, &notice.body));
                posted.await.unwrap_or_else(|_| Err(Failure::passing("cannot be called".into())))
            }
        }
    }
}

/// The program that sends mail under these rules, or why there is none.
pub fn find_sendmail(notify: &Notify, rules_file: &Path) -> Result<PathBuf, String> {
    let environment = std::env::vars_os().collect();
    let find = |name: &str| find_program(name.as_ref(), folder_of(rules_file), &environment);
    match &notify.sendmail {
        Sendmail::Named(words) if words[0] != "sendmail" => find(&words[0]).map_err(|(_, why)| why),
        _ => {
            let found = ["sendmail"].into_iter().chain(SENDMAIL_PATHS).find_map(|it| find(it).ok());
            found.ok_or(
                "this host has no sendmail; install one, such as Postfix or msmtp-mta".into(),
            )
        }
    }
}

fn folder_of(rules_file: &Path) -> &Path {
    rules_file.parent().filter(|folder| folder.is_dir()).unwrap_or("/".as_ref())
}

fn killed() -> String {
    format!("was killed after {} s", TIMEOUT.as_secs())
}

fn check(status: ExitStatus, failed: &str, may_pass: bool) -> Result<(), Failure> {
    if status.success() {
        return Ok(());
    }
    Err(Failure { why: format!("{failed} ({status})"), may_pass })
}

/// `None` if the program took too long, and was killed.
async fn run(
    mut command: Command,
    rules_file: &Path,
    input: &str,
) -> Result<Option<ExitStatus>, Failure> {
    command.current_dir(folder_of(rules_file)).process_group(0);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map_err(|error| {
            let program = command.as_std().get_program().display();
            Failure::passing(format!("cannot be started: {program}: {}", sys::reason(&error)))
        })?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let ending = async {
        if let Some(mut pipe) = child.stdin.take() {
            // The program need not read its input.
            let _ = pipe.write_all(input.as_bytes()).await;
        }
        child.wait().await
    };
    let Ok(ended) = tokio::time::timeout(TIMEOUT, ending).await else {
        if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        return Ok(None);
    };
    ended.map(Some).map_err(|error| Failure { why: sys::reason(&error), may_pass: false })
}

fn post(webhook: &Webhook, body: &str) -> Result<(), Failure> {
    let (url, host) = (webhook.secret_url(), webhook.host());
    let mut config = ureq::Agent::config_builder()
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        // A redirect would turn the POST into a GET, or take it to a host that nobody chose.
        .max_redirects(0)
        .user_agent(concat!("rota/", env!("CARGO_PKG_VERSION")));
    if url.to_ascii_lowercase().starts_with("https:") {
        config = config.tls_config(system_tls());
    }
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        config = config.proxy(None);
    }
    let request = config.build().new_agent().post(url).content_type("application/json");
    let status = match request.send(body) {
        Ok(response) => response.status(),
        Err(error) => {
            let why = match error {
                ureq::Error::Io(error) => sys::reason(&error),
                ureq::Error::Timeout(_) => format!("no answer in {} s", TIMEOUT.as_secs()),
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => "its URL is not valid".into(),
                other => other.to_string(),
            };
            // Some services keep the key in the host's name, which a TLS error repeats.
            let why = why.replace(&format!("\"{host}\""), "of its host");
            return Err(Failure::passing(format!("cannot be reached: {why}")));
        }
    };
    if status.is_success() {
        return Ok(());
    }
    let may_pass = !BAD_POST.contains(&status.as_u16());
    Err(Failure { why: format!("answered {status}"), may_pass })
}

/// The roots are read each time, so that one which an admin has just added counts.
fn system_tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(tls::provider())
        .build()
}
