//! A job as a TOML table, in a scenario or in a policy's case. Its keys are the job options, and a
//! few that say how a simulated job behaves.

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use toml::Spanned;

use super::value::{OneOrMany, SpanText, SpanWithUnit, Text, given};
use crate::job::{Dependency, JOB_OPTIONS, JobOption, JobOptions, OptionKind};
use crate::prelude::*;

/// The keys that are not job options. `output` and `chdir` are read and dropped, since a simulated
/// job has no files.
const OWN_KEYS: [&str; 13] = [
    "id",
    "tag",
    "user",
    "at",
    "runs",
    "exit_code",
    "failures",
    "fails_after",
    "count",
    "interactive",
    "output",
    "chdir",
    "expect",
];

/// `Expect` is the type of the `expect` key, which only the simulator knows.
#[derive(Default)]
pub(crate) struct JobTable<Expect> {
    /// Every option but the dependency.
    pub options: JobOptions,
    /// The dependency stays text here, since a scenario may give its jobs by name.
    pub dependency: Option<Dependency<String>>,
    pub id: Option<u32>,
    pub tag: Option<String>,
    pub user: Option<String>,
    /// When the job is submitted.
    pub at: Option<SpanText>,
    /// How long the job would run.
    pub runs: Option<OneOrMany<SpanWithUnit>>,
    pub exit_code: Option<OneOrMany<u8>>,
    /// Only this many runs fail, and later ones complete.
    pub failures: Option<OneOrMany<u32>>,
    /// How long a run that fails lasts.
    pub fails_after: Option<OneOrMany<SpanWithUnit>>,
    pub count: Option<u32>,
    pub interactive: Option<bool>,
    pub expect: Option<Spanned<Expect>>,
}

impl<Expect> JobTable<Expect> {
    /// The options of a policy case's job, and whether it is a batch job.
    pub fn for_case(self, default_name: Option<&str>) -> Result<(JobOptions, bool), String> {
        let is_scheduled = self.id.is_some()
            || self.tag.is_some()
            || self.at.is_some()
            || self.runs.is_some()
            || self.exit_code.is_some()
            || self.failures.is_some()
            || self.fails_after.is_some()
            || self.count.is_some();
        if is_scheduled || self.user.is_some() || self.expect.is_some() {
            return Err(
                "a case's job has only job options; `user` and `expect` stand beside it".into()
            );
        }
        let mut options = self.options;
        options.dependency = self.dependency.map(|named| named.to_string().parse()).transpose()?;
        options.name = options.name.or(default_name.map(Into::into));
        Ok((options, self.interactive != Some(true)))
    }
}

impl<'de, Expect: Default + Deserialize<'de>> Deserialize<'de> for JobTable<Expect> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(JobTable::default())
    }
}

impl<'de, Expect: Deserialize<'de>> Visitor<'de> for JobTable<Expect> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a job, as a [[jobs]] table")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(Text(Key(key))) = map.next_key()? {
            match key {
                "id" => self.id = map.next_value()?,
                "tag" => self.tag = map.next_value()?,
                "user" => self.user = map.next_value()?,
                "at" => self.at = map.next_value()?,
                "runs" => self.runs = map.next_value()?,
                "exit_code" => self.exit_code = map.next_value()?,
                "failures" => self.failures = map.next_value()?,
                "fails_after" => self.fails_after = map.next_value()?,
                "count" => self.count = map.next_value()?,
                "interactive" => self.interactive = map.next_value()?,
                "expect" => self.expect = map.next_value()?,
                "dependency" => self.dependency = given(map.next_value()?),
                "partition" => {
                    let OneOrMany::<String>(names) = map.next_value()?;
                    self.options.partition = Some(names.join(","));
                }
                _ if let Some(option) = JobOption::by_key(key) => {
                    map.next_value_seed(Value { option, into: &mut self.options })?
                }
                _ => drop(map.next_value::<String>()?),
            }
        }
        Ok(self)
    }
}

/// One of [`OWN_KEYS`], or a job option's key.
struct Key(&'static str);

impl FromStr for Key {
    type Err = String;

    /// The error has serde's form, from which [`super::Source`] suggests the nearest key.
    fn from_str(text: &str) -> Result<Key, String> {
        let keys = || OWN_KEYS.into_iter().chain(JOB_OPTIONS.iter().map(|option| option.key));
        keys().find(|&key| key == text).map(Key).ok_or_else(|| {
            let keys: Vec<String> = keys().map(|key| format!("`{key}`")).collect();
            format!("unknown field `{text}`, expected one of {}", keys.join(", "))
        })
    }
}

/// Reads one option's value. Parsing inside the deserializer gives an error the value's line.
struct Value<'a> {
    option: &'static JobOption,
    into: &'a mut JobOptions,
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        let text = match self.option.kind {
            OptionKind::Flag => bool::deserialize(from)?.to_string(),
            OptionKind::Count => u32::deserialize(from)?.to_string(),
            OptionKind::Text => String::deserialize(from)?,
            OptionKind::Parsed => Text::<String>::deserialize(from)?.0,
        };
        (self.option.set)(self.into, Some(&text)).map_err(Error::custom)
    }
}
