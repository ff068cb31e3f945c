//! Bookings as `scontrol show reservation` and `sinfo -T` print them.

use anyhow::Result;
use rota_core::hostlist::compress;
use rota_core::slurm::long_span;
use rota_core::view::{BookingView, NodeView};

use super::term::{Stretch, repeat_flag};
use crate::slurm::jobs::or_null;
use crate::slurm::output::{date, print_lines};

pub const NONE: &str = "No reservations in the system";

/// The node of each of the booking's cards.
fn card_nodes(booking: &BookingView) -> impl Iterator<Item = &str> {
    booking.cards.iter().filter_map(|id| Some(id.rsplit_once(':')?.0))
}

pub(super) fn nodes_of(booking: &BookingView) -> Vec<&str> {
    let mut nodes: Vec<&str> = Vec::new();
    for node in card_nodes(booking) {
        if !nodes.contains(&node) {
            nodes.push(node);
        }
    }
    nodes
}

fn state(booking: &BookingView) -> &'static str {
    if booking.active { "ACTIVE" } else { "INACTIVE" }
}

/// The start, the end and the duration.
fn times(booking: &BookingView) -> [String; 3] {
    let Stretch { start, end } = Stretch::of(booking);
    [date(start), date(end), long_span(end - start)]
}

pub fn record(booking: &BookingView, nodes: &[NodeView]) -> Vec<String> {
    let [start, end, duration] = times(booking);
    let names = nodes_of(booking);
    let part_of = |node: &NodeView| {
        let cards = card_nodes(booking).filter(|name| **name == *node.name).count();
        node.cpus * cards as i64 / node.gpus.max(1)
    };
    let cpus: i64 = nodes.iter().map(part_of).sum();
    let flags = [
        booking.asked.preempts.then_some("IGNORE_JOBS"),
        booking.every.as_deref().map(repeat_flag),
        booking.asked.node.as_ref().map(|_| "SPEC_NODES"),
        Some("MAGNETIC"),
    ];
    let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(",");
    let kind = booking.gpu_type.as_ref().map_or(String::new(), |kind| format!(":{kind}"));
    let holders = || booking.users.iter().map(|name| &**name);
    let users: Vec<&str> = holders().filter(|name| !name.starts_with('@')).collect();
    let groups: Vec<&str> = holders().filter_map(|name| name.strip_prefix('@')).collect();
    vec![
        format!(
            "ReservationName={} StartTime={start} EndTime={end} Duration={duration}",
            booking.name
        ),
        format!(
            "Nodes={} NodeCnt={} CoreCnt={cpus} Features=(null) PartitionName=(null) Flags={flags}",
            or_null(compress(&names)),
            names.len()
        ),
        format!("TRES=cpu={cpus},gres/gpu{kind}={}", booking.gpus),
        format!(
            "Users={} Groups={} Accounts={} Licenses=(null) State={} BurstBuffer=(null) Watts=n/a",
            or_null(users.join(",")),
            or_null(groups.join(",")),
            or_null(booking.account.as_deref().unwrap_or_default()),
            state(booking)
        ),
        "MaxStartDelay=(null)".into(),
    ]
}

pub fn table(bookings: &[BookingView], has_header: bool) -> Result<()> {
    if bookings.is_empty() {
        return print_lines([NONE.into()]);
    }
    let width = bookings.iter().map(|booking| booking.name.len()).fold(9, usize::max);
    let line = |[name, state, start, end, duration, nodes]: [&str; 6]| {
        format!("{name:<width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}")
    };
    let header = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"];
    let rows = bookings.iter().map(|booking| {
        let [start, end, duration] = times(booking);
        let nodes = compress(&nodes_of(booking));
        line([&booking.name, state(booking), &start, &end, &duration, &nodes])
    });
    print_lines(has_header.then(|| line(header)).into_iter().chain(rows))
}
