//! Signals, and the warning that a job can ask for before its time limit.

use crate::prelude::*;
use crate::units::Span;

/// Linux's names on x86, Arm and RISC-V, from signal 1 up.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub u8);

/// A signal sent some time before the time limit, as in `USR1@90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warning {
    pub signal: Signal,
    pub before: Span,
    /// `B:` leaves the job's steps out.
    pub command_only: bool,
}

impl Signal {
    /// The signal that a shell reports with this code. Where `by_signal` is unknown, it is guessed.
    pub fn from_exit_code(code: i32, by_signal: Option<bool>) -> Option<Signal> {
        let is_signal = by_signal.unwrap_or(code < 160) && (129..256).contains(&code);
        is_signal.then(|| Signal((code - 128) as u8))
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Signal, String> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let by_name = NAMES.iter().position(|&known| known == name).map(|at| at as u8 + 1);
        let number = by_name.or(name.parse().ok()).filter(|number| (1..=31).contains(number));
        number.map(Signal).ok_or_else(|| format!("`{text}` is not a signal; write USR1 or 10"))
    }
}

impl Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match NAMES.get(usize::from(self.0).wrapping_sub(1)) {
            Some(name) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}

/// A bare number after the `@` is in seconds, as in Slurm. The default is 60.
impl FromStr for Warning {
    type Err = String;

    fn from_str(text: &str) -> Result<Warning, String> {
        let bare = text.strip_prefix("B:");
        let text = bare.unwrap_or(text);
        let (signal, before) = text.split_once('@').unwrap_or((text, "60"));
        let before = before.parse().map(Span::from_secs).or_else(|_| before.parse())?;
        Ok(Warning { signal: signal.parse()?, before, command_only: bare.is_some() })
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}@{}", if self.command_only { "B:" } else { "" }, self.signal, self.before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_read_in_slurms_forms() {
        let tidy = |text: &str| text.parse::<Warning>().map(|warning| warning.to_string());
        assert_eq!(tidy("B:SIGUSR1@90").unwrap(), "B:USR1@1m30s");
        assert_eq!(tidy("15@2m").unwrap(), "TERM@2m");
        assert_eq!(tidy("usr2").unwrap(), "USR2@1m");
        assert!(tidy("USR3@1").is_err() && tidy("0").is_err() && tidy("USR1@").is_err());
    }
}
