//! Bookings among the other rules.

use crate::*;
use rota_core::job::JobOptions;
use rota_core::units::Span;
use rota_core::view::{self, BookingView, GpuState, GpuView};

pub const NAMES: &[&str] = &["paper", "class", "talk"];

/// Time 0 is the midnight of Monday, 1 June 2026.
pub fn tables() -> impl Strategy<Value = String> {
    let term = || {
        select(
            &[
                "at = '2026-06-01T00:00', for = '40h'",
                "at = '2026-06-01T00:01', for = '90m'",
                "at = '2026-06-01T01:00', for = '3h'",
                "at = '2026-06-01T01:31', for = '30h'",
                "at = '2026-06-02T08:00', for = '2d'",
                "every = '00:20-07:00', until = '2026-06-11'",
            ][..],
        )
    };
    let cards = || {
        select(
            &[
                "gpus = 1",
                "gpus = 2",
                "gpus = 2, preempt = true",
                "gpus = 1, vram = '40G'",
                "gpus = 4",
            ][..],
        )
    };
    let holders = ["users = 'di'", "account = 'speech'", "users = ['bo', 'eve']"];
    let each = [0.8, 0.5, 0.3].map(|chance| weighted(chance, (cards(), term())));
    each.prop_map(move |each| {
        let tables = each.iter().zip(NAMES).zip(holders).filter_map(|((table, name), holders)| {
            table.map(|(cards, term)| format!("{{ name = '{name}', {holders}, {cards}, {term} }}"))
        });
        format!("bookings = [{}]\n", tables.collect::<Vec<_>>().join(", "))
    })
}

fn booked_lab() -> impl Strategy<Value = String> {
    (lab(true), tables()).prop_map(|(lab, tables)| {
        let others = lab.text.lines().filter(|line| !line.starts_with("bookings"));
        others.chain([&*tables]).collect::<Vec<_>>().join("\n")
    })
}

fn is_holders(booking: &BookingView, job: &Job) -> bool {
    booking.users.contains(&job.spec.user) || booking.account.as_ref() == Some(&job.spec.account)
}

/// Under these limits a job may have some cards and not others.
fn caps_some_cards(lab: &str) -> bool {
    lab.contains("'vram'") || lab.contains("'gpus:big'")
}

fn node_of(card: &str) -> &str {
    card.split(':').next().unwrap()
}

/// A holder who has no other job asks for all of the booking's cards on one node.
fn check_holder_starts(world: &World, booking: &BookingView, names_it: bool) {
    let mut world = world.clone();
    let grace = world.state.config().scheduler.grace;
    let own = world.state.live_jobs().flat_map(Job::singles).filter(|job| is_holders(booking, job));
    let own: Vec<JobId> = own.map(|job| job.id).collect();
    as_root(&mut world, Action::Cancel, own.clone());
    end_runs(&mut world, &own);
    world.settle();
    let node = node_of(&booking.cards[0]);
    let gpus = booking.cards.iter().filter(|card| node_of(card) == node).count();
    let options = JobOptions {
        gpus: Some(gpus.to_string().parse().unwrap()),
        time: Some("1m".parse().unwrap()),
        booking: names_it.then(|| booking.name.to_string()),
        ..JobOptions::default()
    };
    let user = USERS.iter().find(|&&user| booking.users.contains(&user.into())).unwrap_or(&"cy");
    let cx = Context { now: world.now, archive: &world.archive };
    // A limit may refuse the job, or hold it.
    let Ok(accepted) = world.state.submit(cx, &caller(user), &options, explain::why_not_now) else {
        return;
    };
    world.settle();
    let why = explain::why(&world.state, world.cx(), accepted.id.into()).unwrap();
    let is_capped = why.reason == Some(Reason::Limit) || why.text.contains("That limit");
    let nodes = view::nodes(&world.state, world.now);
    let closes =
        nodes.iter().flat_map(|node| &node.maintenance).any(|it| it.from < world.now.secs() + 120);
    world.run_until(world.now + grace);
    let has_started = !world.job(accepted.id).runs.is_empty();
    assert!(
        has_started || is_capped || closes,
        "{} at {:?}: {}",
        booking.name,
        world.now,
        why.text
    );
}

/// Whether a plain job would fit the booked cards that are idle on one node.
fn fits_idle_booked_cards(world: &World, job: &Job) -> bool {
    let request = job.request();
    let bookings = view::bookings(&world.state, world.now);
    let is_idle = |gpu: &&GpuView| {
        gpu.state == GpuState::Free
            && bookings.iter().any(|booking| booking.cards.contains(&gpu.id))
            && request.vram.is_none_or(|vram| vram.size.0 <= gpu.vram_mib)
    };
    let gpus = view::gpus(&world.state, world.now);
    view::nodes(&world.state, world.now).iter().any(|node| {
        let idle = gpus.iter().filter(is_idle).filter(|gpu| node_of(&gpu.id) == &*node.name);
        let claims = world.state.live_jobs().flat_map(|job| &job.claim).flat_map(|it| &it.parts);
        idle.count() >= request.gpus as usize
            && node.cpus_free >= request.cpus.into()
            && node.mem_free_mib >= request.host_memory().map_or(0, |size| size.0 as i64)
            && node.maintenance.is_empty()
            && claims.into_iter().all(|part| part.node != node.name)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_holder_never_waits_longer_than_the_grace(mut lab in booked_lab(), steps in steps(true), names_it: bool) {
        let mut world = World::new(&lab);
        for step in &steps {
            if let (Ok(_), Step::Reload(rules)) = (world.apply(step), step) {
                lab = rules.on(&lab).text;
            }
            if caps_some_cards(&lab) {
                continue;
            }
            let later = world.now + world.state.config().scheduler.grace + Span::from_secs(1);
            for booking in view::bookings(&world.state, world.now) {
                if booking.active && booking.usable == booking.gpus && booking.until > later.secs() {
                    check_holder_starts(&world, &booking, names_it);
                }
            }
        }
    }

    /// Only an earlier job's reservation or a limit may keep a borrower from idle cards, as from any.
    #[test]
    fn booked_cards_never_idle_while_a_job_that_may_borrow_waits(mut lab in booked_lab(), steps in steps(true)) {
        let mut world = World::new(&lab);
        for step in &steps {
            if let (Ok(_), Step::Reload(rules)) = (world.apply(step), step) {
                lab = rules.on(&lab).text;
            }
            if caps_some_cards(&lab) {
                continue;
            }
            let survey = explain::survey(&world.state, world.now);
            for job in world.pending() {
                let request = job.request();
                let is_plain = request.nodes == 1 && request.gpus > 0 && request.gres.is_empty()
                    && request.constraint.is_none() && *job.spec.partitions == ["main".into()];
                let may_borrow = job.spec.requeueable && request.booking.is_none();
                if is_plain && may_borrow && matches!(survey.reason(&job), Some(Reason::Resources | Reason::NodeUnavailable)) {
                    prop_assert!(!fits_idle_booked_cards(&world, &job), "job {} waits at {:?}", job.id, world.now);
                }
            }
        }
    }

    #[test]
    fn no_card_is_booked_twice_at_once_or_taken_from_an_owner(lab in booked_lab(), steps in steps(true)) {
        let mut world = World::new(&lab);
        for step in &steps {
            let _ = world.apply(step);
            let owned = view::gpus(&world.state, world.now).into_iter().filter(|gpu| gpu.owner.is_some());
            let active = view::bookings(&world.state, world.now).into_iter().filter(|it| it.active);
            let cards: Vec<String> = active.flat_map(|it| it.cards).chain(owned.map(|gpu| gpu.id)).collect();
            prop_assert_eq!(cards.iter().collect::<BTreeSet<_>>().len(), cards.len());
        }
    }
}
