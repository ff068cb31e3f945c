//! What `rota doctor` says of logins: whether they can open the cards, and whether a logout harms jobs.

use super::{Finding, fault, ok, warning};
use crate::instance::Instance;
use crate::node::logins::{NOT_DENIED, SPARED, is_denied, message_file};
use crate::sys;
use crate::sys::systemd::{self, Place};

const COVERAGE: &str = "only root and Rota's jobs can open a card here: ssh, consoles, desktops and \
    users' systemd services cannot\nNot covered: Docker's daemon and other system services, cron where \
    it opens no login, files that were open before, and cards that Rota does not give out";

/// Adds its findings. In a login that is denied the cards, the driver's finding is withdrawn, since
/// the driver shows that login no card.
pub fn add(findings: &mut Vec<Finding>, instance: &Instance) {
    for finding in findings.iter_mut().filter(|finding| finding.text.contains(NOT_DENIED)) {
        let mend =
            "run `sudo rota install` there with this version, or take `logins` out of [cards]";
        *finding = fault("logins", std::mem::take(&mut finding.text), mend);
    }
    findings.extend(logout(instance));
    if is_denied() {
        findings.retain(|finding| finding.check != "driver");
        let text = "this login is denied the cards; `sudo rota doctor` checks the driver";
        findings.insert(0, ok("driver", text.into()));
    }
    let Ok(message) = std::fs::read_to_string(message_file(&instance.home)) else { return };
    let spared = message.lines().filter(|line| line.starts_with(SPARED));
    findings.push(ok("logins", Vec::from_iter([COVERAGE].into_iter().chain(spared)).join("\n")));
}

/// For a personal server that is running under logind.
fn logout(instance: &Instance) -> Option<Finding> {
    if sys::own_uid() == 0 || !systemd::has_logind() {
        return None;
    }
    // Only the server's own user can read its lock.
    let pid = std::fs::read_to_string(instance.home.join("server.lock")).ok()?;
    sys::socket::connect(&instance.socket()).ok()?;
    let (place, user) = (Place::of(pid.trim().parse().ok()?), sys::user_name(sys::own_uid()));
    let lingers = systemd::linger_file(sys::own_uid()).is_some_and(|file| file.exists());
    Some(if place.ends_at_logout() {
        warning(
            "logout",
            "your server could not leave the login that started it, and ends with it".into(),
            "have dbus-user-session installed, log in as yourself, and run `rota stop`",
        )
    } else if place != Place::OwnLogin && !lingers {
        warning(
            "logout",
            "logind has refused you linger, so your last logout can end your jobs".into(),
            &format!("have an admin run `loginctl enable-linger {user}`"),
        )
    } else {
        ok("logout", "your server and its jobs outlive your logins".into())
    })
}
