//! Generates `web/site/api.ts`, the site's types, from the types that Rust sends and reads.
//!
//! A type takes part by deriving `ts_rs::TS` under `cfg(test)`, so no other build has ts-rs.

use ts_rs::{Config, TS, TypeVisitor};

use super::lesson::LessonView;
use super::*;
use crate::explain::Why;
use crate::prelude::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../web/site/api.ts");
const COMMAND: &str = "ROTA_REWRITE=1 cargo test --workspace --lib typescript";

/// Each visited type and all that it uses, as TypeScript, by name.
#[derive(Default)]
struct Declarations(BTreeMap<String, (&'static str, String)>);

impl TypeVisitor for Declarations {
    fn visit<T: TS + ?Sized + 'static>(&mut self) {
        // Numbers, lists and the like have no path, and need no declaration.
        if T::output_path().is_none() {
            return;
        }
        let config = Config::new().with_large_int("number");
        let rust_name = core::any::type_name::<T>();
        let text = format!("{}export {}\n", T::docs().unwrap_or_default(), T::decl(&config));
        match self.0.insert(T::ident(&config), (rust_name, text)) {
            Some((other, _)) => assert_eq!(other, rust_name, "two types have one name"),
            None => T::visit_dependencies(self),
        }
    }
}

#[test]
fn the_sites_types_are_up_to_date() {
    let mut all = Declarations::default();
    all.visit::<Compared>();
    all.visit::<Course>();
    all.visit::<Edit>();
    all.visit::<Exercise>();
    all.visit::<FaultMessage>();
    all.visit::<LessonView>();
    all.visit::<live::JobLists>();
    all.visit::<live::Live>();
    all.visit::<Moment>();
    all.visit::<Opened>();
    all.visit::<PresetView>();
    all.visit::<RulesB>();
    all.visit::<TraceOptions>();
    all.visit::<Verdict>();
    all.visit::<Why>();

    let mut text = format!("// Generated from Rust's types by `{COMMAND}`.\n");
    for (_, declaration) in all.0.values() {
        text += "\n";
        text += &declaration.replace("/**\n *", "/**").replace("\n */", " */").replace(" \n", "\n");
    }
    if std::env::var_os("ROTA_REWRITE").is_some() {
        std::fs::write(FILE, &text).unwrap();
    }
    let committed = std::fs::read_to_string(FILE).unwrap();
    assert!(committed == text, "web/site/api.ts is stale. Rewrite it with: {COMMAND}");
}
