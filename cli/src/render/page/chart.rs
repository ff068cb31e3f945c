//! A timeline as SVG: a lane for each card, and a bar for each run.

use rota_core::job::JobState;
use rota_core::sim::{Timeline, TimelineBooking, TimelineJob, TimelineRun};
use rota_core::units::Span;
use rota_core::words::Name;

use super::escaped;

const LEFT: f64 = 150.0;
const WIDTH: f64 = 1000.0;
const AXIS: f64 = 22.0;
const LETTER_WIDTH: f64 = 6.5;
/// `style.css` has a colour for each.
const COLOURS: usize = 8;
/// With more jobs than this, the bars have no tooltips.
const MAX_DESCRIBED: usize = 20_000;

/// Each pattern's id, its drawing, and what it means.
const MARKS: [(&str, &str, &str); 3] = [
    ("backfilled", "<circle cx=3 cy=3 r=1 />", "backfilled"),
    ("borrowed", "<path d='M0 3H6' />", "on a borrowed card"),
    ("lost", "<path d='M0 6L6 0' />", "work that was lost"),
];

pub fn legend(timelines: &[Timeline]) -> String {
    const MAX_USERS: usize = 24;
    let swatch = |fill: &str, text: &str| {
        format!(
            "<span><svg width=24 height=14><rect width=24 height=14 {fill} /></svg> {text}</span>\n"
        )
    };
    let users = timelines[0].users.iter().take(MAX_USERS).enumerate();
    let users =
        users.map(|(nth, user)| swatch(&format!("class=u{}", nth % COLOURS), &escaped(user)));
    let marks =
        MARKS.map(|(id, _, meaning)| swatch(&format!("class=key fill='url(#{id})'"), meaning));
    let has_bookings = timelines.iter().any(|timeline| !timeline.bookings.is_empty());
    let booked = has_bookings.then(|| swatch("class='booked frame'", "booked"));
    let patterns = MARKS.map(|(id, drawing, _)| {
        format!("<pattern id={id} width=6 height=6 patternUnits=userSpaceOnUse>{drawing}</pattern>")
    });
    format!(
        "<svg width=0 height=0>{}</svg>\n<p class=legend>{}</p>\n",
        patterns.concat(),
        users.chain(marks).chain(booked).collect::<String>()
    )
}

/// `users` gives the order of the colours, and `end` the time at the right edge.
pub fn draw(timeline: &Timeline, users: &[Name], end: f64) -> String {
    let unit = (720.0 / timeline.lanes.len() as f64).clamp(3.0, 26.0);
    let mut tops = vec![AXIS];
    let mut svg = String::new();
    for (nth, lane) in timeline.lanes.iter().enumerate() {
        let top = tops[nth];
        let height = match lane.slots {
            0 | 1 => unit,
            slots => (f64::from(slots) * 4.0).clamp(unit, unit * 14.0),
        };
        tops.push(top + height);
        if nth % (12.0 / unit).ceil() as usize == 0 {
            let label = escaped(&format!("{} {}", lane.label, lane.detail));
            svg += &format!("<text x=0 y={:.1}>{label}</text>", top + height / 2.0 + 4.0);
        }
        svg += &format!(
            "<rect class=lane x={LEFT} y={top:.1} width={WIDTH} height={:.1} />\n",
            height * 0.92
        );
    }
    let chart = Chart { timeline, tops, end };
    svg += &chart.axis();
    let (tints, frames): (String, String) =
        timeline.bookings.iter().flat_map(|booking| chart.boxes(booking)).unzip();
    svg += &tints;
    let place = |user| users.iter().position(|other| other == user).unwrap_or(users.len());
    let colours: Vec<usize> = timeline.users.iter().map(|user| place(user) % COLOURS).collect();
    for job in &timeline.jobs {
        svg.extend(job.runs.iter().map(|run| chart.bars(job, run, colours[job.user])));
    }
    svg += &frames;
    format!(
        "<svg class=chart role=img aria-label='Which job ran on which card, and when' viewBox='0 0 {} {:.0}'>\n{svg}</svg>",
        LEFT + WIDTH + 20.0,
        chart.bottom() + 2.0
    )
}

struct Chart<'a> {
    timeline: &'a Timeline,
    /// The top of each lane, and then the bottom of the last.
    tops: Vec<f64>,
    end: f64,
}

fn duration(secs: f64) -> Span {
    Span::from_secs(secs as u64)
}

/// When the booking is in force, as `10h to 15h` or `every Tue 14:00-16:00, from 1d14h`.
pub fn times(booking: &TimelineBooking) -> String {
    let (from, until) = booking.times.first().copied().unwrap_or_default();
    match &booking.every {
        Some(hours) => format!("every {hours}, from {}", duration(from)),
        None => format!("{} to {}", duration(from), duration(until)),
    }
}

fn fits(text: &str, width: f64, height: f64) -> bool {
    height >= 12.0 && text.chars().count() as f64 * LETTER_WIDTH + 6.0 <= width
}

impl Chart<'_> {
    fn x(&self, secs: f64) -> f64 {
        LEFT + secs / self.end * WIDTH
    }

    fn bottom(&self) -> f64 {
        self.tops[self.tops.len() - 1]
    }

    fn axis(&self) -> String {
        let days =
            (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|days| days * 86_400.0 * 10f64.powi(power)));
        let mut steps =
            [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21_600.0, 43_200.0]
                .into_iter()
                .chain(days);
        let step = steps.find(|step| self.end / step <= 12.0).unwrap_or(self.end);
        let ticks = (0..).map(|nth| f64::from(nth) * step).take_while(|&at| at <= self.end);
        let tick = |at: f64| {
            format!(
                "<path class=tick d='M{0:.1} 16V{1:.0}' /><text class=time x={0:.1} y=12>{2}</text>\n",
                self.x(at),
                self.bottom(),
                duration(at)
            )
        };
        ticks.map(tick).collect()
    }

    /// For each time of the booking and each block of its lanes, the tint that goes under the bars
    /// and the frame that goes over them.
    fn boxes(&self, booking: &TimelineBooking) -> Vec<(String, String)> {
        let TimelineBooking { name, holders, .. } = booking;
        let labels = [format!("{name}, booked for {holders}"), name.to_string()];
        let mut boxes = Vec::new();
        for &(from, until) in booking.times.iter().filter(|&&(from, _)| from < self.end) {
            let about =
                escaped(&format!("{}: {} to {}.", labels[0], duration(from), duration(until)));
            let (x, right) = (self.x(from), self.x(until.min(self.end)));
            for lanes in booking.lanes.chunk_by(|a, b| a + 1 == *b) {
                let (y, bottom) = (self.tops[lanes[0]], self.tops[lanes[0] + lanes.len()]);
                let (width, height) = (right - x, bottom - y);
                let shape = format!("x={x:.1} y={y:.1} width={width:.1} height={height:.1}");
                let title = format!("<title>{about}</title>");
                let mut frame = format!("<rect class=frame {shape}>{title}</rect>\n");
                if let Some(label) = labels.iter().find(|label| fits(label, width, height)) {
                    frame += &format!(
                        "<text class=booking x={:.1} y={:.1}>{}</text>\n",
                        right - 4.0,
                        bottom - 4.0,
                        escaped(label)
                    );
                }
                boxes.push((format!("<rect class=booked {shape}>{title}</rect>\n"), frame));
            }
        }
        boxes
    }

    fn bars(&self, job: &TimelineJob, run: &TimelineRun, colour: usize) -> String {
        let x = self.x(run.start);
        let user = &self.timeline.users[job.user];
        let width = (self.x(run.end) - x).max(0.2);
        let lost =
            matches!(run.outcome, JobState::Preempted | JobState::Requeued | JobState::Timeout);
        let mut svg = String::new();
        for &(lane, first, count) in &run.at {
            let slot = (self.tops[lane + 1] - self.tops[lane]) * 0.92
                / f64::from(self.timeline.lanes[lane].slots);
            let (y, height) = (self.tops[lane] + slot * f64::from(first), slot * f64::from(count));
            let shape = format!("x={x:.1} y={y:.1} width={width:.1} height={height:.1}");
            let edged = if width > 4.0 { " edged" } else { "" };
            svg += &format!("<rect class='u{colour}{edged}' {shape} />");
            let marked = MARKS
                .iter()
                .zip([run.backfilled, run.borrowed.contains(&lane), lost])
                .filter(|&(_, holds)| holds && width > 2.0);
            svg.extend(marked.map(|((id, ..), _)| format!("<rect fill='url(#{id})' {shape} />")));
            let fits = |text: &String| fits(text, width, height);
            if let Some(label) =
                [format!("{} · {user}", job.name), user.to_string()].into_iter().find(fits)
            {
                svg += &format!(
                    "<text class='on u{colour}' x={:.1} y={:.1}>{}</text>",
                    x + 4.0,
                    y + height / 2.0 + 4.0,
                    escaped(&label)
                );
            }
        }
        if self.timeline.jobs.len() > MAX_DESCRIBED {
            return svg + "\n";
        }
        let (waited, ran) = (duration(run.start - job.submit), duration(run.end - run.start));
        let about = format!(
            "{} (job {}) of {user}: {}. Waited {waited}, ran {ran}, {}.",
            job.name, job.label, job.asks, run.outcome
        );
        format!("<g><title>{}</title>{svg}</g>\n", escaped(&about))
    }
}
