//! Imports go one way. The compiler allows a ring among the modules of a crate, so this test holds
//! the layers that docs/architecture.md describes.

use std::fs;
use std::path::{Path, PathBuf};

/// Each crate's top-level modules, lowest layer first. A module may use only those in the layers
/// before its own.
const CRATES: &[(&str, &[&str])] = &[
    (
        "core/src",
        &[
            "text words",
            "units hostlist",
            "job",
            "hardware",
            "config",
            "cluster command usage",
            "schedule",
            "forward",
            "message",
            "state",
            "forecast slurm",
            "explain",
            "view",
            "policy",
            "sim",
        ],
    ),
    (
        "cli/src",
        &[
            "sys site audit",
            "instance payload",
            "formats",
            "wire",
            "snapshot",
            "image",
            "quota gpu supervisor policy store",
            "daemon forward golden client render",
            "node",
            "server agent",
            "slurm",
            "commands",
        ],
    ),
    ("core/lua/src", &["convert lines", "machine"]),
    (
        "web/src",
        &["fault", "lua", "playground", "hands_on course", "document", "lab files", "rules_b"],
    ),
    ("web/lua/src", &[]),
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
    found
}

fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that starts at the crate's root, in a module at this depth.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let (mut found, to_root) = (Vec::new(), "super::".repeat(depth));
    for rest in code.split("crate::").skip(1).chain(code.split(&to_root).skip(1)) {
        if !rest.starts_with('{') {
            found.push(name(rest));
            continue;
        }
        let mut level = 0;
        for (at, mark) in rest.match_indices(['{', ',', '}']) {
            level += i32::from(mark == "{") - i32::from(mark == "}");
            match level {
                0 => break,
                1 if mark != "}" => found.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    let mut faults = Vec::new();
    for (folder, layers) in CRATES {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
        let layer_of = |module: &str| {
            layers.iter().position(|layer| layer.split(' ').any(|one| one == module))
        };
        for file in sources(&root) {
            let (path, code) = (file.strip_prefix(&root).unwrap().with_extension(""), code(&file));
            let parts: Vec<&str> = path
                .iter()
                .map(|part| part.to_str().unwrap())
                .filter(|&part| part != "mod")
                .collect();
            let (module, place) = (parts[0], format!("{folder}/{}.rs", path.display()));
            if module == "lib" || module == "main" {
                let statements = code.split("pub use ").skip(1).map(|rest| rest.split(';').next());
                if statements.flatten().any(|statement| statement.contains('*')) {
                    faults.push(format!("{place} re-exports a glob"));
                }
            } else if let Some(own) = layer_of(module) {
                for used in imports(&code, parts.len()) {
                    if used != module && layer_of(used) >= Some(own) {
                        faults.push(format!("{place} uses {used}, which is not below {module}"));
                    }
                }
            } else {
                faults.push(format!("{place} is in no layer; add {module} to CRATES"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_form_of_import_is_seen() {
    let code = "use crate::{a::{x, y}, b}; crate::c::f(); use super::super::d; use super::e;";
    assert_eq!(imports(code, 2), ["a", "b", "c", "d"]);
}
