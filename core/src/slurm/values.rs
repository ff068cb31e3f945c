//! Times, sizes, states and lists, as Slurm reads and prints them.

use crate::job::JobState;
use crate::prelude::*;
use crate::text::split_outside_brackets;
use crate::units::{Mib, Span, TimeLimit};

/// Slurm's forms are rounded up to minutes. Rota's, as `90s`, are exact.
pub fn parse_time(text: &str) -> Result<TimeLimit, String> {
    let TimeLimit(limit) = text.parse()?;
    let step = if text.contains(char::is_alphabetic) { 1 } else { 60_000 };
    Ok(TimeLimit(limit.map(|span| Span(span.0.next_multiple_of(step)))))
}

fn fields(span: Span) -> [u64; 4] {
    let secs = span.secs();
    [secs / 86_400, secs / 3600 % 24, secs / 60 % 60, secs % 60]
}

/// `2:00`, `1:30:00` or `1-02:04:00`.
pub fn short_span(span: Span) -> String {
    match fields(span) {
        [0, 0, minutes, secs] => format!("{minutes}:{secs:02}"),
        [0, hours, minutes, secs] => format!("{hours}:{minutes:02}:{secs:02}"),
        _ => long_span(span),
    }
}

/// `00:02:00` or `1-02:04:00`.
pub fn long_span(span: Span) -> String {
    let [days, hours, minutes, secs] = fields(span);
    let days = if days > 0 { format!("{days}-") } else { String::new() };
    format!("{days}{hours:02}:{minutes:02}:{secs:02}")
}

/// A size in the largest unit that gives a whole number.
pub fn exact_size(size: Mib) -> String {
    match size.0 {
        0 => "0".into(),
        mib if mib % (1 << 20) == 0 => format!("{}T", mib >> 20),
        _ => size.to_string(),
    }
}

/// A size as in a list of TRES, where halves are shown too: `62.50G`.
pub fn tres_size(size: Mib) -> String {
    if size.0 > 1024 && size.0 % 1024 == 512 {
        format!("{}.50G", size.0 >> 10)
    } else {
        exact_size(size)
    }
}

/// A state's word, and its code.
pub fn state_names(state: JobState) -> (&'static str, &'static str) {
    match state {
        JobState::Pending => ("PENDING", "PD"),
        JobState::Running => ("RUNNING", "R"),
        JobState::Completed => ("COMPLETED", "CD"),
        JobState::Failed => ("FAILED", "F"),
        JobState::Cancelled => ("CANCELLED", "CA"),
        JobState::Timeout => ("TIMEOUT", "TO"),
        JobState::OutOfMemory => ("OUT_OF_MEMORY", "OOM"),
        JobState::NodeFail => ("NODE_FAIL", "NF"),
        JobState::Preempted => ("PREEMPTED", "PR"),
        JobState::Requeued => ("REQUEUED", "RQ"),
    }
}

/// Each state that Slurm has, and its code.
pub fn state_words() -> impl Iterator<Item = (&'static str, &'static str)> {
    const ALL: &str = "PENDING:PD RUNNING:R SUSPENDED:S COMPLETED:CD CANCELLED:CA FAILED:F TIMEOUT:TO NODE_FAIL:NF \
        PREEMPTED:PR BOOT_FAIL:BF DEADLINE:DL OUT_OF_MEMORY:OOM COMPLETING:CG CONFIGURING:CF RESIZING:RS RESV_DEL_HOLD:RD \
        REQUEUED:RQ REQUEUE_FED:RF REQUEUE_HOLD:RH REVOKED:RV SIGNALING:SI SPECIAL_EXIT:SE STAGE_OUT:SO STOPPED:ST";
    ALL.split_whitespace().filter_map(|pair| pair.split_once(':'))
}

/// The word for a state that is given by word or code, also for one that no job of Rota's has.
pub fn state_word(text: &str) -> Option<&'static str> {
    state_words()
        .find(|(word, code)| word.eq_ignore_ascii_case(text) || code.eq_ignore_ascii_case(text))
        .map(|(word, _)| word)
}

/// Splits at the commas that are outside brackets, and leaves out what is empty.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    split_outside_brackets(text).map(str::trim).filter(|item| !item.is_empty())
}

/// `4(x2),2` for 4, 4 and 2.
pub fn repeats(counts: &[u32]) -> String {
    let each = counts.chunk_by(|a, b| a == b).map(|alike| match alike {
        [count] => count.to_string(),
        _ => format!("{}(x{})", alike[0], alike.len()),
    });
    each.collect::<Vec<_>>().join(",")
}

/// Rising numbers as `0-3,7`.
pub fn ranges(numbers: &[u32]) -> String {
    let each = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    each.collect::<Vec<_>>().join(",")
}

/// The GPU minutes of `GrpTRESMins` as a value for `gpu_hours`, exact to the second.
pub fn minutes_as_hours(minutes: u64) -> String {
    let hours = format!("{}.{:04}", minutes / 60, (minutes % 60 * 10_000).div_ceil(60));
    hours.trim_end_matches('0').trim_end_matches('.').into()
}
