//! The variables that a job gets, as `--export` chooses them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::payload::{Environment, find_program, set_variables};

/// Even `--export NONE` keeps what it takes to find the server and these commands.
pub fn exported(export: Option<&str>) -> Environment {
    const KEPT: [&str; 7] =
        ["HOME", "USER", "LOGNAME", "SHELL", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "ROTA_HOME"];
    let mut environment: Environment = std::env::vars_os().collect();
    let items = export_items(export.unwrap_or("ALL"));
    if !items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
        let called = std::env::args_os().next();
        let own = called.and_then(|name| find_program(&name, ".".as_ref(), &environment).ok());
        let own = own.and_then(|path| std::path::absolute(path.parent()?).ok());
        let usual = ["/usr/local/bin", "/usr/bin", "/bin"].map(Into::into);
        let path = std::env::join_paths(own.into_iter().chain(usual)).unwrap_or_default();
        let kept = || KEPT.into_iter().chain(items.iter().map(String::as_str));
        environment.retain(|(name, _)| {
            name.as_bytes().starts_with(b"SLURM_") || kept().any(|kept| name == kept)
        });
        if environment.iter().all(|(name, _)| name != "PATH") {
            environment.push(("PATH".into(), path));
        }
    }
    set_variables(&mut environment, items.iter().filter_map(|item| item.split_once('=')).collect());
    environment
}

pub fn exported_names(export: Option<&str>) -> Vec<OsString> {
    let items = export.map(export_items).unwrap_or_default();
    let names = items.iter().filter_map(|item| item.split('=').next());
    let is_keyword = |name: &str| ["", "ALL", "NONE", "NIL"].contains(&&*name.to_ascii_uppercase());
    names.filter(|name| !is_keyword(name)).map(Into::into).collect()
}

/// Quotes keep a comma in a value.
fn export_items(list: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut quote = None;
    for c in list.chars() {
        match (c, quote) {
            (',', None) => items.push(std::mem::take(&mut item)),
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            _ => item.push(c),
        }
    }
    items.push(item);
    items
}
