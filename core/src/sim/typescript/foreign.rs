//! TypeScript for the types of lower layers that the site reads, and that do not derive `TS`.

use ts_rs::{Config, TS, TypeVisitor};

use crate::explain::{LimitUse, Reason, Why};
use crate::hardware::{Enforcement, Means, Outsider, Vendor};
use crate::job::{JobId, JobState};
use crate::policy::CaseResult;
use crate::prelude::*;
use crate::units::Figure;

macro_rules! declare {
    ($name:ident = $definition:expr $(, uses $field:ty)*) => {
        impl TS for $name {
            type WithoutGenerics = Self;
            type OptionInnerType = Self;
            fn name(_: &Config) -> String { stringify!($name).into() }
            fn inline(config: &Config) -> String { ($definition)(config) }
            fn decl(config: &Config) -> String {
                format!("type {} = {};", stringify!($name), Self::inline(config))
            }
            fn output_path() -> Option<std::path::PathBuf> { Some(Default::default()) }
            fn visit_dependencies(_visitor: &mut impl TypeVisitor) {
                $(_visitor.visit::<$field>(); <$field>::visit_generics(_visitor);)*
            }
        }
    };
}

macro_rules! words {
    ($($name:ident),+) => {
        $(declare!($name = |_| format!("\"{}\"", $name::WORDS.join("\" | \"")));)+
    };
}

/// The function that is never called fails to compile when a field or its type has changed.
macro_rules! fields {
    ($name:ident { $($field:ident: $type:ty),+ } $(skip $skipped:ident)?) => {
        const _: fn($name) -> ($($type,)+) = |$name { $($field,)+ $($skipped: _)? }| ($($field,)+);
        declare!($name = |config| {
            let fields = [$(format!("{}: {}", stringify!($field), <$type>::name(config))),+];
            format!("{{ {}, }}", fields.join(", "))
        } $(, uses $type)+);
    };
}

declare!(JobId = u64::name);
declare!(Figure = f64::name);
words!(JobState, Means, Reason, Vendor);
fields!(CaseResult { name: String, place: String, differences: Vec<String> } skip lines);
fields!(Enforcement { devices: Means, memory: Means, cpus: Means, vram: Means, note: Option<String> });
fields!(Outsider { pid: u32, user: Option<Name>, vram_mib: Option<u64>, job: Option<JobId> });
fields! {
    LimitUse {
        scope: String, resource: String, used: Figure, max: Figure, per: String, place: String,
        jobs: Vec<JobId>
    }
}
fields! {
    Why {
        reason: Option<Reason>, text: String, blocked_by: Vec<JobId>, limit: Option<LimitUse>,
        estimated_start: Option<u64>, likely_start: Option<u64>, sooner: Vec<String>
    }
}
