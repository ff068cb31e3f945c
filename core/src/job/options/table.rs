//! What a row of the table of job options can say, and the macro that expands the table.

use super::{Begin, Gpus, GresList, JOB_OPTIONS, JobOptions};
use crate::hostlist::Hosts;
use crate::job::{ArraySpec, Constraint, Dependency, Warning};
use crate::prelude::*;
use crate::units::{Mib, TimeLimit, Vram};

/// One row of the table.
pub struct JobOption {
    /// The name in scenarios and JSON. On the command line, its underscores are hyphens.
    pub key: &'static str,
    pub help: &'static str,
    pub kind: OptionKind,
    /// Parses a value into the option's field, or with `None` clears it. A flag takes `true`.
    pub set: fn(&mut JobOptions, Option<&str>) -> Result<(), String>,
    /// The option's value as `set` would read it, if the option is given.
    pub get: fn(&JobOptions) -> Option<String>,
    // The builder methods below explain the remaining fields.
    pub short: Option<char>,
    pub alias: Option<&'static str>,
    pub value_name: Option<&'static str>,
    pub conflicts_with: Option<&'static str>,
    pub separator: Option<&'static str>,
    pub policy_field: Option<&'static str>,
    pub sbatch_option: Option<&'static str>,
    pub why_not_forwarded: Option<&'static str>,
}

/// The kind of an option's value, which says how it is written in TOML and shown to Lua.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionKind {
    Flag,
    Count,
    Text,
    /// Text with a syntax of its own, which may be a bare number.
    Parsed,
}

impl JobOption {
    pub fn by_key(key: &str) -> Option<&'static JobOption> {
        JOB_OPTIONS.iter().find(|option| option.key == key)
    }

    /// The option's one-letter form on the command line.
    pub(super) const fn short(self, letter: char) -> JobOption {
        JobOption { short: Some(letter), ..self }
    }

    /// A second long name on the command line.
    pub(super) const fn alias(self, name: &'static str) -> JobOption {
        JobOption { alias: Some(name), ..self }
    }

    /// What `--help` calls the value. The default is the key in capitals.
    pub(super) const fn value(self, name: &'static str) -> JobOption {
        JobOption { value_name: Some(name), ..self }
    }

    /// The key of an option that the command line refuses beside this one.
    pub(super) const fn conflicts_with(self, key: &'static str) -> JobOption {
        JobOption { conflicts_with: Some(key), ..self }
    }

    /// The command line takes the option several times, and joins the values with this.
    pub(super) const fn joined_by(self, separator: &'static str) -> JobOption {
        JobOption { separator: Some(separator), ..self }
    }

    /// The field of `job_desc` through which a submit policy reads and sets the value unchanged.
    /// An option that Slurm shows in another unit or form is translated in `policy/`.
    pub(super) const fn policy(self, field: &'static str) -> JobOption {
        JobOption { policy_field: Some(field), ..self }
    }

    /// The option of `sbatch` that gets the value unchanged when a job is forwarded. An option that
    /// needs another form there is translated in `forward/sbatch.rs`.
    pub(super) const fn sbatch(self, name: &'static str) -> JobOption {
        JobOption { sbatch_option: Some(name), ..self }
    }

    /// A job with this option stays in the lab, and its user is told this reason.
    pub(super) const fn not_forwarded(self, why: &'static str) -> JobOption {
        JobOption { why_not_forwarded: Some(why), ..self }
    }
}

/// The type of an option's field. Its default means "not given".
pub(super) trait OptionValue: Default + PartialEq {
    const KIND: OptionKind;

    fn parse(text: &str) -> Result<Self, String>;

    fn text(&self) -> Option<String>;

    fn or(self, fallback: Self) -> Self {
        if self == Self::default() { fallback } else { self }
    }
}

impl OptionValue for bool {
    const KIND: OptionKind = OptionKind::Flag;

    fn parse(text: &str) -> Result<bool, String> {
        text.parse::<bool>().map_err(|why| why.to_string())
    }

    fn text(&self) -> Option<String> {
        self.then(|| "true".into())
    }
}

impl OptionValue for Option<Vec<Name>> {
    const KIND: OptionKind = OptionKind::Parsed;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(|Hosts(names)| Some(names))
    }

    fn text(&self) -> Option<String> {
        self.as_ref().map(|names| names.join(","))
    }
}

macro_rules! option_values {
    ($($kind:ident: $($type:ty),+;)+) => {$($(
        impl OptionValue for Option<$type> {
            const KIND: OptionKind = OptionKind::$kind;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse::<$type>().map(Some).map_err(|why| why.to_string())
            }

            fn text(&self) -> Option<String> {
                self.as_ref().map(ToString::to_string)
            }
        }
    )+)+};
}

option_values! {
    Count: u32;
    Text: String;
    Parsed: ArraySpec, Begin, Constraint, Dependency, Gpus, GresList, Mib, TimeLimit, Vram, Warning;
}

/// Declares [`JobOptions`] and [`JOB_OPTIONS`]. An option that is `stored in` a field of `Spec` is
/// copied there by a submission and by an update, and is read back from there for JSON.
macro_rules! job_options {
    (
        $(
            #[doc = $help:literal]
            $key:ident: $type:ty $(, stored in $stored:ident)?
                $(=> $($method:ident($argument:literal)).+)?;
        )+
        @not_typed
        $($(#[$meta:meta])* $field:ident: $field_type:ty,)+
    ) => {
        /// Job options as someone gave them. `None` and `false` mean "not given".
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct JobOptions {
            $(#[doc = $help] pub $key: $type,)+
            $($(#[$meta])* pub $field: $field_type,)+
        }

        /// Every job option, in the order of `--help`.
        pub const JOB_OPTIONS: &[JobOption] = &[$(
            JobOption {
                key: stringify!($key),
                help: $help.trim_ascii(),
                kind: <$type as table::OptionValue>::KIND,
                set: |options, text| {
                    options.$key = text.map(table::OptionValue::parse).transpose()?.unwrap_or_default();
                    Ok(())
                },
                get: |options| table::OptionValue::text(&options.$key),
                short: None,
                alias: None,
                value_name: None,
                conflicts_with: None,
                separator: None,
                policy_field: None,
                sbatch_option: None,
                why_not_forwarded: None,
            } $($(.$method($argument))+)?
        ),+];

        impl JobOptions {
            /// Takes each option from `self` if it is given there, and otherwise from `base`.
            pub fn over(self, base: JobOptions) -> JobOptions {
                JobOptions { $($key: table::OptionValue::or(self.$key, base.$key),)+ ..base }
            }

            /// Copies each given option that is `stored in` a field of the spec to that field.
            pub(crate) fn store_in(&self, spec: &mut crate::job::Spec) {
                $($(spec.$stored = table::OptionValue::or(Clone::clone(&self.$key), Clone::clone(&spec.$stored));)?)+
            }

            /// Reads back the options that are `stored in` fields of the spec.
            pub(crate) fn stored_in(spec: &crate::job::Spec) -> JobOptions {
                JobOptions { $($($key: Clone::clone(&spec.$stored),)?)+ ..JobOptions::default() }
            }
        }
    };
}
pub(super) use job_options;
