//! `rota book`, `rota bookings` and `rota unbook`.

use anyhow::Result;
use clap::Args;
use rota_core::command::{NewBooking, RuleChange};
use rota_core::config::is_group;
use rota_core::job::Begin;
use rota_core::units::{Span, Vram};

use crate::client::{Client, is_unknown_user, print_notes, when::parse_begin};
use crate::render::{self, print_json, print_json_list};

#[derive(Args)]
pub struct Arguments {
    /// What `rota bookings` and --booking call it
    name: String,
    /// How many cards
    #[arg(short = 'G', long, value_name = "N")]
    gpus: u32,
    /// Whom it is for, as ann,bo or @group [default: you]
    #[arg(short, long, value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// It is for the jobs of this account, and of those below it
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// The least memory on each card, as 24G
    #[arg(long, value_name = "SIZE")]
    vram: Option<Vram>,
    /// A type that `rota gpus` lists
    #[arg(long, value_name = "TYPE")]
    gpu_type: Option<String>,
    /// Only cards of these nodes, as ws1 or ws[1-3]
    #[arg(long, value_name = "NODES")]
    node: Option<String>,
    /// When it begins, as 18:00, 2027-01-31T09:00 or now+2h
    #[arg(long, value_name = "WHEN", value_parser = when, required_unless_present = "every")]
    at: Option<Begin>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "every")]
    lasting: Option<Span>,
    /// In place of --at and --for, each week at these hours, as "Tue 14:00-16:00"
    #[arg(long, value_name = "HOURS", conflicts_with_all = ["at", "lasting"])]
    every: Option<String>,
    /// When a weekly booking begins [default: now]
    #[arg(long, value_name = "WHEN", value_parser = when, conflicts_with_all = ["at", "lasting"])]
    from: Option<Begin>,
    /// When a weekly booking ends, or its last day [default: never]
    #[arg(long, value_name = "WHEN", value_parser = end, conflicts_with_all = ["at", "lasting"])]
    until: Option<Begin>,
    /// Let it preempt jobs that are running already, and were never told of it; for admins
    #[arg(long)]
    preempt: bool,
    /// Print the booking as JSON
    #[arg(long)]
    json: bool,
}

fn when(text: &str) -> Result<Begin, String> {
    parse_begin(text, jiff::Zoned::now)
}

fn end(text: &str) -> Result<Begin, String> {
    match jiff::civil::Date::strptime("%F", text).and_then(|day| day.tomorrow()) {
        Ok(next_day) => when(&next_day.to_string()),
        Err(_) => when(text),
    }
}

pub fn book(arguments: Arguments) -> Result<()> {
    let Arguments { name, gpus, account, vram, gpu_type, node, at, lasting, .. } = arguments;
    let Arguments { user: users, every, from, until, preempt: preempts, json, .. } = arguments;
    let booking = NewBooking {
        name: name.clone(),
        users: users.iter().map(|user| user.trim().into()).collect(),
        account,
        gpus,
        vram,
        gpu_type,
        node,
        at,
        lasting,
        every,
        // Without a start, a replay of the history would find it in every past week too.
        from: from.or(at.is_none().then_some(Begin::After(Span::ZERO))),
        until,
        preempts,
    };
    let client = Client::find()?;
    print_notes("rota", client.change_rules(vec![RuleChange::Book(booking.into())])?);
    let mut made = client.cluster()?.bookings;
    made.retain(|booking| *booking.name == name);
    let users = made.iter().flat_map(|booking| &booking.users);
    let unknown = users.filter(|name| !is_group(name) && is_unknown_user(name));
    print_notes(
        "rota: warning",
        unknown.map(|name| format!("this machine has no user {name}; a group is written @{name}")),
    );
    if json { print_json(&made.first()) } else { render::bookings::table(&made) }
}

pub fn list(json: bool) -> Result<()> {
    let bookings = Client::find()?.cluster()?.bookings;
    if json {
        print_json_list(bookings.iter())
    } else if bookings.is_empty() {
        note!("Nothing is booked.");
        Ok(())
    } else {
        render::bookings::table(&bookings)
    }
}

pub fn unbook(name: String) -> Result<()> {
    print_notes("rota", Client::find()?.change_rules(vec![RuleChange::Unbook(name.clone())])?);
    note!("Booking {name} is removed. Jobs that run on its cards go on as ordinary jobs.");
    Ok(())
}
