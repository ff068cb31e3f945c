//! Slurm's reservations, which are Rota's bookings: `scontrol create`, `update` and `delete`.

mod cards;
mod settings;
pub mod show;
mod term;

use anyhow::Result;
use rota_core::command::{NewBooking, RuleChange};
use rota_core::slurm::split_list;
use rota_core::view::BookingView;
use rota_core::words::{counted, printable};

use super::{bare_fault, jobs};
use crate::client::{Client, ClusterView, is_refusal, is_unknown_user, print_notes};
use settings::{Setting, Settings};

pub(super) const INVALID: &str = "Requested reservation is invalid";
pub(super) const DENIED: &str = "Access denied to requested reservation";

/// Why a command changes nothing. Slurm words its client's refusals and its controller's differently.
enum Rejection {
    Usage(String),
    Refused(String),
}

use Rejection::{Refused, Usage};

pub fn change(client: &Client, verb: &str, pairs: &[(String, &str)]) -> Result<()> {
    let is_update = verb == "update";
    let reject = |rejection| rejected(is_update, rejection);
    let settings = Settings::read(pairs).map_err(reject)?;
    let cluster = client.cluster()?;
    let name = settings.value("reservationname");
    let old = cluster.bookings.iter().find(|booking| Some(&*booking.name) == name);
    match (verb, old) {
        ("delete", _) => return delete(client, pairs, name.unwrap_or_default()),
        ("update", None) => {
            return Err(reject(Refused(format!("{INVALID}\nslurm_update error: {INVALID}"))));
        }
        ("create", Some(_)) => return Err(reject(Refused("Duplicate reservation name".into()))),
        _ => {}
    }
    let mut booking = old.map(|old| old.asked.clone()).unwrap_or_default();
    let term = term::set(&mut booking, &settings, old).map_err(reject)?;
    set_holders(&mut booking, &settings).map_err(reject)?;
    let nodes = cards::set(&mut booking, &settings, old, &client.lab()?, &cluster);
    let nodes = nodes.map_err(reject)?;
    booking.preempts = settings.flag("IGNORE_JOBS").unwrap_or(booking.preempts);
    booking.name = name.map_or_else(|| unused_name(&booking, &cluster), Into::into);

    let name = booking.name.clone();
    let unbook = is_update.then(|| RuleChange::Unbook(name.clone()));
    let changes = unbook.into_iter().chain([RuleChange::Book(booking.into())]);
    match client.change_rules(changes.collect()) {
        Ok(notes) => print_notes("scontrol", notes),
        Err(why) if is_refusal(&why) => {
            let why =
                format!("{why:#}").replace("--preempt (`preempt = true`)", "Flags=IGNORE_JOBS");
            return Err(reject(Refused(why)));
        }
        Err(error) => return Err(error),
    }
    if is_update {
        say!("Reservation updated.");
    } else {
        say!("Reservation created: {name}");
    }
    if let Some(made) = client.cluster()?.bookings.iter().find(|made| *made.name == name) {
        let surprises = surprises(made, &settings, nodes, term);
        print_notes("scontrol: warning", surprises.iter().map(|text| format!("{name} {text}")));
    }
    Ok(())
}

fn rejected(is_update: bool, rejection: Rejection) -> anyhow::Error {
    bare_fault(match (rejection, is_update) {
        (Usage(why), false) => format!("scontrol: error: {why}.  No reservation created."),
        (Usage(why), true) => format!("scontrol: error: {why}.  No reservation update."),
        (Refused(why), false) => format!("Error creating the reservation: {why}"),
        (Refused(why), true) => format!("Error updating the reservation: {why}"),
    })
}

/// Where the booking is not what Slurm would have made, in words that follow its name.
fn surprises(
    made: &BookingView,
    settings: &Settings,
    node_count: Option<usize>,
    term: Option<term::Stretch>,
) -> Vec<String> {
    let mut all = made.notes.clone();
    let nodes = show::nodes_of(made).len();
    if node_count.is_some_and(|count| count != nodes) {
        let nodes = counted(nodes as u32, "node");
        all.push(format!("has its cards on {nodes}; Nodes= chooses which"));
    }
    if settings.flag("IGNORE_JOBS") == Some(true) {
        all.push("preempts running jobs when its holders need their cards".into());
    }
    if let Some(every) = &made.every
        && term.is_some_and(|term| !term.ends_as(made))
    {
        all.push(format!("has the hours {every} on the server's clock, which differs from yours"));
    }
    all
}

fn set_holders(booking: &mut NewBooking, settings: &Settings) -> Result<(), Rejection> {
    let names = |setting: &Setting, prefix: &str| {
        let each = split_list(setting.value).map(|name| match name {
            _ if name.starts_with('-') => Err(Usage(format!(
                "{setting} is not supported; name those whom the reservation is for"
            ))),
            _ => Ok(format!("{prefix}{name}")),
        });
        each.collect::<Result<Vec<String>, _>>()
    };
    let (mut groups, mut users): (Vec<_>, Vec<_>) =
        std::mem::take(&mut booking.users).into_iter().partition(|name| name.starts_with('@'));
    let mut accounts = Vec::from_iter(booking.account.take());
    let had_both = !accounts.is_empty() && users.len() + groups.len() > 0;
    for setting in settings.each("users") {
        let given = names(setting, "")?;
        let given = super::user_names(given.iter().map(|name| &**name).collect());
        let is_unknown = |user: &&String| !user.starts_with('@') && is_unknown_user(user);
        if let Some(user) = given.iter().filter(|user| !users.contains(user)).find(is_unknown) {
            let user = printable(user);
            note!("scontrol: error: this host has no user `{user}`; `rota book` takes any name");
            return Err(Refused("Invalid user id".into()));
        }
        setting.edit(&mut users, given);
    }
    for setting in settings.each("groups") {
        setting.edit(&mut groups, names(setting, "@")?);
    }
    for setting in settings.each("accounts") {
        setting.edit(&mut accounts, names(setting, "")?);
    }
    booking.users = [users, groups].concat();
    booking.account = accounts.pop();
    let why = match (booking.users.is_empty(), &booking.account) {
        _ if !accounts.is_empty() => {
            "A reservation is for one account and those below it; name their parent, or give Users"
        }
        (true, None) => "Either Users/Groups and/or Accounts must be specified",
        // Slurm asks a job to match both, while a booking is for whoever matches either.
        (false, Some(_)) if !had_both => {
            "Users or Groups within Accounts are not supported; give one or the other"
        }
        _ => return Ok(()),
    };
    Err(Usage(why.into()))
}

/// As in Slurm, the first holder and a number.
fn unused_name(booking: &NewBooking, cluster: &ClusterView) -> String {
    let holder = booking.account.as_ref().or(booking.users.first());
    let stem = holder.map_or("", |name| name.trim_start_matches('@'));
    let is_free = |name: &String| cluster.bookings.iter().all(|other| *other.name != **name);
    (1..).map(|number| format!("{stem}_{number}")).find(is_free).unwrap_or_default()
}

fn delete(client: &Client, pairs: &[(String, &str)], name: &str) -> Result<()> {
    let [(key, _)] = pairs else {
        return Err(bare_fault("scontrol: error: delete takes one ReservationName= and no more"));
    };
    let refuse =
        |why: &str| bare_fault(format!("delete_reservation {key}={}: {why}", printable(name)));
    let jobs = jobs::current(client, false)?;
    if let Some(user) = jobs.iter().find(|it| it.job.request().booking.as_deref() == Some(name)) {
        let job = user.job.label();
        note!("scontrol: error: job {job} names it; `rota unbook {name}` removes it all the same");
        return Err(refuse("Requested reservation is in use"));
    }
    match client.change_rules(vec![RuleChange::Unbook(name.into())]) {
        Ok(notes) => print_notes("scontrol", notes),
        Err(why) if super::topic(&why) == Some(rota_core::job::Topic::Booking) => {
            return Err(refuse(INVALID));
        }
        Err(why) if is_refusal(&why) => return Err(refuse(&format!("{why:#}"))),
        Err(error) => return Err(error),
    }
    Ok(())
}
