//! What a step has used, in the fields that `sacct` and `sstat` share.

use rota_core::slurm::{Fault, Parsed, long_span, tres_size};
use rota_core::units::{Mib, Span};

use super::fault;
use super::steps::{Figure, StepRow};
use crate::sys::comma_list;

const UNITS: [&str; 5] = ["K", "M", "G", "T", "P"];

/// How sizes are written.
#[derive(Clone, Copy)]
pub enum Units {
    Usual,
    /// As Slurm counts them: a request in M, and a measurement in bytes.
    Unconverted,
    /// An index into `UNITS`.
    Fixed(usize),
}

impl Units {
    pub fn of(parsed: &Parsed) -> Result<Units, Fault> {
        let Some(text) = parsed.last("units") else {
            return Ok(if parsed.has("noconvert") { Units::Unconverted } else { Units::Usual });
        };
        let found = UNITS.iter().position(|unit| text.to_uppercase().starts_with(unit));
        let unknown = || {
            let mut error =
                fault(format!("Invalid unit type '{text}'. Possible options are 'KMGTP'"));
            error.lines.push("fatal: Invalid unit type".into());
            error
        };
        found.map(Units::Fixed).ok_or_else(unknown)
    }

    pub fn requested(self, size: Mib) -> String {
        match self {
            Units::Usual => tres_size(size),
            Units::Unconverted => format!("{}M", size.0),
            Units::Fixed(_) => self.measured(size.0.saturating_mul(1024)),
        }
    }

    fn measured(self, kib: u64) -> String {
        match self {
            Units::Usual => format!("{kib}K"),
            Units::Unconverted => kib.saturating_mul(1024).to_string(),
            Units::Fixed(power) => {
                let figure = kib as f64 / (1u64 << (10 * power)) as f64;
                format!("{figure:.0$}{1}", if figure.fract() == 0.0 { 0 } else { 2 }, UNITS[power])
            }
        }
    }

    /// `cpu=2,gres/gpu=1,mem=1G,node=1`, in the order of the names.
    pub fn tres(self, mut counts: Vec<(&str, u64)>) -> String {
        counts.sort_unstable();
        comma_list(counts.into_iter().map(|(name, count)| match name {
            "mem" => format!("mem={}", self.requested(Mib(count))),
            _ => format!("{name}={count}"),
        }))
    }
}

/// Which of a figure's values a field shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Mean,
    Max,
    Min,
    Total,
}

impl Statistic {
    /// The value, and for an extreme its task and its node.
    pub fn of<'a>(self, figure: &Figure<'a>) -> (u64, Option<(u32, &'a str)>) {
        let (least, most) = (figure.tally.least, figure.tally.most);
        match self {
            Statistic::Mean => (figure.mean, None),
            Statistic::Max => (most.0, Some((most.1, figure.most_on))),
            Statistic::Min => (least.0, Some((least.1, figure.least_on))),
            Statistic::Total => (figure.tally.sum, None),
        }
    }

    /// Reads the end of a name such as `tresusageinmaxnode`, and returns what follows the statistic.
    fn split(text: &str) -> Option<(Statistic, &str)> {
        use Statistic::{Max, Mean, Min, Total};
        [("ave", Mean), ("max", Max), ("min", Min), ("tot", Total)]
            .into_iter()
            .find_map(|(word, statistic)| Some((statistic, text.strip_prefix(word)?)))
    }
}

/// The peak on any one of the job's cards, and their utilisation, which Slurm sums over the cards.
pub fn of_cards(step: &StepRow) -> (Option<Mib>, Option<u64>) {
    let count = step.job.run().map_or(0, |run| u64::from(run.gpus()));
    let Some(reading) = step.cards.as_ref().filter(|_| count > 0) else { return (None, None) };
    (reading.peak_vram, reading.gpu_percent.map(|percent| u64::from(percent) * count))
}

/// The value of a field, named in lower case. It is `None` for what Rota does not measure.
pub fn value(step: &StepRow, field: &str, units: Units) -> Option<String> {
    let cpu = |statistic, suffix| cell(step.cpu_ms()?, statistic, suffix, |ms| long_span(Span(ms)));
    let mem = |statistic, suffix| cell(step.mem_kib()?, statistic, suffix, |k| units.measured(k));
    if let Some(rest) = field.strip_prefix("tresusagein") {
        let (statistic, suffix) = Statistic::split(rest)?;
        let (vram, percent) = if suffix.is_empty() { of_cards(step) } else { (None, None) };
        let vram = vram.map(|size| match units {
            Units::Usual => format!("{}M", size.0),
            _ => units.measured(size.0 << 10),
        });
        let all = [
            ("cpu", cpu(statistic, suffix)),
            ("gres/gpumem", vram),
            ("gres/gpuutil", percent.map(|percent| percent.to_string())),
            ("mem", mem(statistic, suffix)),
        ];
        let known = all.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        return Some(comma_list(known));
    }
    let (statistic, rest) = Statistic::split(field)?;
    match rest.split_at_checked(3)? {
        ("cpu", suffix) => cpu(statistic, suffix),
        ("rss", suffix) => mem(statistic, suffix),
        _ => None,
    }
}

fn cell(
    figure: Figure,
    statistic: Statistic,
    suffix: &str,
    write: impl Fn(u64) -> String,
) -> Option<String> {
    match (suffix, statistic.of(&figure)) {
        ("", (value, _)) => Some(write(value)),
        ("task", (_, Some((task, _)))) => Some(task.to_string()),
        ("node", (_, Some((_, node)))) => Some(node.into()),
        _ => None,
    }
}
