//! Reading what `remote.sh` prints. Lines without its prefix are the cluster's greetings.

use std::collections::BTreeMap;

use rota_core::job::{JobState, RemoteJobInfo, RemoteStatus};
use rota_core::units::Time;

use super::CallOutput;
use super::script::MAX_PIECE_BYTES;
use crate::wire::link::Unavailable;

#[derive(Default)]
pub struct Answer {
    /// What became of each submission, by token.
    submissions: BTreeMap<String, RemoteStatus>,
    /// Jobs by id, as seen in squeue, sacct, and the jobs' own notes.
    queue: BTreeMap<u64, RemoteJobInfo>,
    past: BTreeMap<u64, RemoteJobInfo>,
    exits: BTreeMap<u64, RemoteJobInfo>,
    /// sacct has said all that it will.
    is_complete: bool,
    /// The call ran to its end.
    pub is_whole: bool,
}

#[derive(Clone, Copy)]
struct ExitCode {
    code: i32,
    by_signal: Option<bool>,
}

impl Answer {
    /// The cluster's times are moved onto our clock.
    pub fn read(output: &[u8], now: Time) -> Answer {
        let text = String::from_utf8_lossy(output);
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = || whole_lines.clone().filter_map(|line| line.trim_end().strip_prefix("rota|"));
        let theirs: Option<i64> = lines().find_map(|line| line.strip_prefix("now|")?.parse().ok());
        let time = |text: &str| {
            let seconds =
                text.parse::<i64>().ok().filter(|&seconds| seconds > 0)?.checked_sub(theirs?)?;
            Some(Time(now.0.saturating_add_signed(seconds.clamp(-(1 << 32), 1 << 32) * 1000)))
        };
        let info = |id: &str, state, [nodes, start, end]: [&str; 3], exit: Option<ExitCode>| {
            Some(RemoteJobInfo {
                id: id.parse().ok()?,
                state,
                reason: None,
                nodes: if ["None assigned", "(null)"].contains(&nodes) { "" } else { nodes }.into(),
                start: time(start),
                end: time(end),
                exit_code: exit.map(|exit| exit.code),
                by_signal: exit.and_then(|exit| exit.by_signal),
            })
        };
        let mut answer = Answer { is_whole: theirs.is_some(), ..Answer::default() };
        let mut read_line = |line: &str| {
            let words = || line.splitn(3, '|').nth(2).unwrap_or_default().trim().to_owned();
            let mut tell =
                |token: &str, status| drop(answer.submissions.insert(token.into(), status));
            match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
                ["taken", token, id] => {
                    tell(token, RemoteStatus::Seen(info(id, JobState::Pending, [""; 3], None)?))
                }
                ["refused", token, ..] => tell(token, RemoteStatus::Refused(words())),
                ["delayed", token, ..] => tell(token, RemoteStatus::Delayed(words())),
                ["unsent", token] => tell(token, RemoteStatus::Unsent),
                ["queue", id, word, nodes, start, end, status, reason, ..] => {
                    let seen = info(id, state(word), [nodes, start, end], exit_code(status))?;
                    let reason = (!["", "None"].contains(&reason)).then(|| reason.into());
                    answer.queue.insert(seen.id, RemoteJobInfo { reason, ..seen });
                }
                ["past", id, word, nodes, start, end, status] => {
                    let seen = info(id, state(word), [nodes, start, end], exit_code(status))?;
                    answer.past.insert(seen.id, seen);
                }
                ["exit", id, nodes, start, end, code, was_stopped] => {
                    let state = match (code, was_stopped) {
                        ("0", "") => JobState::Completed,
                        (_, "") => JobState::Failed,
                        _ => JobState::Cancelled,
                    };
                    let exit = code.parse().ok().map(|code| ExitCode { code, by_signal: None });
                    let seen = info(id, state, [nodes, start, end], exit)?;
                    answer.exits.insert(seen.id, seen);
                }
                ["complete"] => answer.is_complete = true,
                _ => return None,
            }
            Some(())
        };
        for line in lines() {
            // A line that cannot be read is passed over.
            read_line(line);
        }
        answer
    }

    /// `id` is what was known before the call.
    pub fn status_of(&self, token: &str, id: Option<u64>) -> Option<RemoteStatus> {
        let Some(id) = id else { return self.submissions.get(token).cloned() };
        if !self.is_whole {
            return None;
        }
        let ended = self.past.get(&id).filter(|seen| seen.state.is_final());
        let own_note = if self.is_complete { self.exits.get(&id) } else { None };
        match self.queue.get(&id).or(ended).or(own_note) {
            Some(seen) => Some(RemoteStatus::Seen(seen.clone())),
            None => (self.is_complete && !self.past.contains_key(&id))
                .then_some(RemoteStatus::Forgotten),
        }
    }
}

/// A state that a later Slurm adds counts as running: the job is then followed until it is gone.
fn state(word: &str) -> JobState {
    match word.split(' ').next().unwrap_or_default() {
        "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
        | "SPECIAL_EXIT" => JobState::Pending,
        "COMPLETED" => JobState::Completed,
        "FAILED" => JobState::Failed,
        "CANCELLED" => JobState::Cancelled,
        "TIMEOUT" | "DEADLINE" => JobState::Timeout,
        "OUT_OF_MEMORY" => JobState::OutOfMemory,
        "NODE_FAIL" | "BOOT_FAIL" => JobState::NodeFail,
        "PREEMPTED" => JobState::Preempted,
        _ => JobState::Running,
    }
}

/// From `CODE:SIGNAL`, or from a status as `wait` gives it.
fn exit_code(text: &str) -> Option<ExitCode> {
    let (code, signal): (u8, u8) = match text.split_once(':') {
        Some((code, signal)) => (code.parse().ok()?, signal.parse().ok()?),
        None => text.parse::<u16>().ok().map(|status| ((status >> 8) as u8, status as u8))?,
    };
    let code = if signal == 0 { code.into() } else { 128 + i32::from(signal & 127) };
    Some(ExitCode { code, by_signal: (code > 128).then_some(signal != 0) })
}

/// A file's size, and the bytes from `offset` on.
pub fn piece(call: CallOutput, offset: u64) -> Result<(u64, Vec<u8>), Unavailable> {
    let mut passed = 0;
    for line in call.bytes.split_inclusive(|&byte| byte == b'\n') {
        passed += line.len();
        let text = String::from_utf8_lossy(line);
        if text == "rota|missing\n" {
            return Err(Unavailable { not_found: true, why: "No such file or directory".into() });
        }
        if let Some(size) = text
            .strip_prefix("rota|size|")
            .and_then(|size| size.strip_suffix('\n')?.parse::<u64>().ok())
        {
            let length = size.saturating_sub(offset).min(MAX_PIECE_BYTES) as usize;
            return Ok((size, call.bytes[passed..].iter().copied().take(length).collect()));
        }
    }
    Err(Unavailable { not_found: false, why: call.error })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(text: &str) -> Option<Result<(JobState, Option<i32>), RemoteStatus>> {
        Answer::read(text.as_bytes(), Time(5_000_000)).status_of("t", Some(7)).map(|status| {
            match status {
                RemoteStatus::Seen(seen) => Ok((seen.state, seen.exit_code)),
                other => Err(other),
            }
        })
    }

    #[test]
    fn an_end_comes_from_the_best_witness() {
        let (queue, past) = (
            "rota|queue|7|FAILED|n1|90|95|768|NonZeroExitCode|t|\n",
            "rota|past|7|CANCELLED by 5|n1|90|95|0:15\n",
        );
        let (own, end) = ("rota|exit|7|n1|90|95|0| \n", "rota|complete\nrota|now|100\n");
        assert_eq!(
            outcome(&["Welcome\n", own, queue, end].concat()),
            Some(Ok((JobState::Failed, Some(3))))
        );
        assert_eq!(outcome(&[own, past, end].concat()), Some(Ok((JobState::Cancelled, Some(143)))));
        assert_eq!(outcome(&[own, end].concat()), Some(Ok((JobState::Completed, Some(0)))));
        assert_eq!(outcome(end), Some(Err(RemoteStatus::Forgotten)));
    }

    #[test]
    fn silence_is_no_news() {
        assert_eq!(outcome("rota|now|100\n"), None, "sacct is down");
        assert_eq!(outcome("rota|complete\n"), None, "the call was cut off");
        assert_eq!(
            Answer::read(b"rota|taken|t|12", Time(0)).status_of("t", None),
            None,
            "the id may be longer"
        );
    }
}
