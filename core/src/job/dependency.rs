//! `--dependency`: the other jobs that a job waits for.

use super::JobRef;
use crate::prelude::*;
use crate::words::worded_enum;

pub(crate) const MAX_CONDITIONS: usize = 1000;

/// What a job waits for. `T` names the other jobs: by id, or by name in a scenario.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency<T = JobRef> {
    pub conditions: Vec<Condition<T>>,
    /// One met condition is enough.
    pub any: bool,
    /// The job also waits for the user's earlier jobs of the same name.
    pub singleton: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition<T = JobRef> {
    pub trigger: Trigger,
    pub on: T,
}

worded_enum! {
    Trigger {
        /// The other job has started, or was cancelled before it could.
        After = "after",
        AfterOk = "afterok",
        AfterNotOk = "afternotok",
        AfterAny = "afterany",
        /// The task with the same index has completed.
        AfterCorr = "aftercorr",
    }
}

impl<T> Default for Dependency<T> {
    fn default() -> Self {
        Dependency { conditions: Vec::new(), any: false, singleton: false }
    }
}

impl<T: Display> Display for Condition<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.trigger, self.on)
    }
}

impl<T: Display> Display for Dependency<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts: Vec<String> = self.conditions.iter().map(ToString::to_string).collect();
        if self.singleton {
            parts.push("singleton".into());
        }
        f.write_str(&parts.join(if self.any { "?" } else { "," }))
    }
}

/// `afterok:1:2,afterany:3` needs all, and `afterok:1?afterok:2` either. A bare id is `afterany`.
impl<T: FromStr<Err: Display>> FromStr for Dependency<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = Dependency { any: text.contains('?'), ..Dependency::default() };
        if text == "none" {
            return Ok(all);
        }
        for part in text.split([',', '?']).map(str::trim) {
            let (trigger, ids) = match part.split_once(':') {
                Some((trigger, ids)) => (trigger.parse()?, ids),
                None if part == "singleton" => {
                    all.singleton = true;
                    continue;
                }
                None if part.parse::<Trigger>().is_ok() => (Trigger::AfterAny, ""),
                None => (Trigger::AfterAny, part),
            };
            for id in ids.split(':') {
                if id.is_empty() {
                    return Err(format!("`{text}` lacks a job id; write afterok:12"));
                }
                let on = id.parse().map_err(|error: T::Err| error.to_string())?;
                all.conditions.push(Condition { trigger, on });
            }
        }
        if all.any && (text.contains(',') || all.singleton) {
            return Err(
                "a dependency with `?` (or) can have neither `,` (and) nor singleton".into()
            );
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_are_read() {
        let tidy = |text: &str| text.parse::<Dependency>().unwrap().to_string();
        assert_eq!(tidy("afterok:1:2_3,singleton,7"), "afterok:1,afterok:2_3,afterany:7,singleton");
        assert_eq!(tidy("after:1?afternotok:2"), "after:1?afternotok:2");
    }

    #[test]
    fn an_empty_shell_variable_does_not_drop_the_dependency() {
        for text in ["", "afterok", "afterok:", "afterok:1:", "afterokay:1", "1?2,3"] {
            assert!(text.parse::<Dependency>().is_err(), "{text}");
        }
    }
}
