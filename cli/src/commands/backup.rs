//! `rota export` and `rota import`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rota_core::config::{Config, ScriptText, Source};
use rota_core::state::{Counters, State};
use rota_core::text::plain_lines;
use rota_core::words::{Name, counted};

use super::install::FIRST_CONFIG;
use crate::client::Client;
use crate::instance::Instance;
use crate::store::{self, Backup, Imported, Store};
use crate::wire::stored::Programs;
use crate::{daemon, sys};

pub fn export(file: Option<PathBuf>) -> Result<()> {
    let client = Client::find()?;
    let mut backup = Backup::default();
    for page in client.export() {
        backup.apply(page?);
    }
    let config = client.rules()?.text;
    let read = |user: &Name, object| client.snapshot_object(user, object);
    match file.filter(|file| file != Path::new("-")) {
        None => backup.write(config, read, BufWriter::new(io::stdout().lock()))?,
        Some(file) => {
            let name = file.display();
            ensure!(
                !holds_something_else(&file),
                "{name} exists, and is no backup; name another file"
            );
            let mut bytes = Vec::new();
            backup.write(config, read, &mut bytes)?;
            sys::replace_file(&file, 0o600, &bytes)
                .map_err(|error| anyhow!("cannot write {name}: {}", sys::reason(&error)))?;
        }
    }
    note!("The backup holds the server's key and everyone's environments; keep it private.");
    Ok(())
}

fn holds_something_else(file: &Path) -> bool {
    const OPENING: &[u8] = b"{\"rota_export\"";
    let mut start = [0; OPENING.len()];

    file.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
        && (File::open(file).and_then(|mut old| old.read_exact(&mut start)).is_err()
            || start != OPENING)
}

/// The state is built beside the present one, so a bad file changes nothing.
pub fn import(file: Option<PathBuf>) -> Result<()> {
    let client = Client::find()?;
    let instance = &client.instance;
    let file = file.filter(|file| file != Path::new("-"));
    ensure!(
        !instance.is_node(),
        "this machine is a node; to make it the server, run `rota stop`, delete {}, and import again",
        instance.membership().display()
    );
    let name = file.as_ref().map_or("the input".into(), |file| file.display().to_string());
    let unreadable = |error| anyhow!("cannot read {name}: {}", sys::reason(&error));
    let from: Box<dyn BufRead> = match &file {
        Some(file) => Box::new(BufReader::new(File::open(file).map_err(unreadable)?)),
        None => Box::new(io::stdin().lock()),
    };
    instance.create_home()?;
    let staged = instance.imported_state();
    let _ = fs::remove_dir_all(&staged);
    let outcome = Imported::read(from, &staged)
        .with_context(|| format!("cannot import {name}"))
        .and_then(|imported| switch_to(&client, &imported).map(|()| imported));
    let imported = outcome.inspect_err(|_| drop(fs::remove_dir_all(&staged)))?;
    report(&imported);
    if imported.nodes.len() > 1 {
        note!(
            "Keep the old server stopped. If this one has another address, run `rota install --server HOST:PORT` or `rota node --server HOST:PORT` on each node."
        );
    }
    Ok(())
}

fn report(imported: &Imported) {
    let live: u32 = imported.live.iter().map(|job| job.count).sum();
    note!("Imported {} and {} ended.", counted(live, "waiting or running job"), imported.ended);
    if imported.held > 0 {
        note!(
            "The import has held {}, which may have run since the backup. Check each, and then \
             release or cancel it.",
            counted(imported.held, "waiting job")
        );
    }
    note!(
        "Jobs that still run on a node are adopted, or left to finish if the backup does not know them; `rota audit` names those."
    );
    let next_id = imported.next_id;
    note!("The next job gets id {next_id}, past any that may have been given since the backup.");
}

/// Writes those files of the policy's scripts that are missing here.
fn restore_scripts(config: &Config, rules: &Path, Programs(programs): &Programs) -> Result<()> {
    for (role, source) in &config.policy.scripts {
        let (ScriptText::File { path, .. }, Some(program)) = (&source.text, programs.get(role))
        else {
            continue;
        };
        let main = rules.with_file_name("").join(path);
        if main.file_name() != Some(program.main.as_ref()) {
            continue;
        }
        for (name, text) in &program.files {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
                continue;
            }
            let file = main.with_file_name(name);
            let shown = file.display();
            if !file.exists() {
                sys::replace_file(&file, 0o644, text.as_bytes())
                    .with_context(|| format!("cannot write {shown}"))?;
                note!("Wrote the policy's {shown}.");
            } else if !sys::text_file::read(&file).is_ok_and(|here| plain_lines(&here) == **text) {
                note!("rota: the policy's {shown} differs from the backup's, and is kept");
            }
        }
    }
    Ok(())
}

fn switch_to(client: &Client, imported: &Imported) -> Result<()> {
    let instance = &client.instance;
    let present = instance.config_text()?;
    let takes_rules = present.trim().is_empty() || present == FIRST_CONFIG;
    let rules = if takes_rules {
        Source::new("the backup's rota.toml", &imported.config)
    } else {
        Source::new(&instance.config.display().to_string(), &present)
    };
    let config = match Config::read(&rules) {
        Err(why) if takes_rules => bail!("{why}\nMend that in the backup's \"config\" line."),
        read => read?,
    };
    State::restore(config.clone(), Counters::default(), imported.live.clone(), [])
        .check_jobs_survive(&config)
        .context("the rules here do not suit the backup's jobs")?;

    let server = client.connect_if_running()?;
    let lock = server.is_none().then(|| daemon::lock(instance)).transpose()?;
    if lock.is_some()
        && instance.state().join("db").exists()
        && Store::open(&instance.state())?.0.is_in_use()?
    {
        bail!(store::IN_USE);
    }
    let file = &instance.config;
    let kept = if takes_rules { file.clone() } else { file.with_added_extension("imported") };
    let write_rules = |text: &str| {
        // A hook's command may hold a token. A file that is there keeps its mode.
        let is_secret = !takes_rules || config.notify.may_hold_secret();
        if is_secret {
            crate::server::keep_private(&kept);
        }
        sys::replace_file(&kept, if is_secret { 0o600 } else { 0o644 }, text.as_bytes())
            .with_context(|| format!("cannot write {}", kept.display()))
    };
    // A running server reads the rules as soon as it has agreed.
    if takes_rules {
        write_rules(&imported.config)?;
    }
    restore_scripts(&config, &instance.config, &imported.programs)?;
    let replaced = match server {
        Some(server) => restart(instance, server),
        None => store::replace_state(&instance.state(), &instance.imported_state()),
    };
    if replaced.is_err() && takes_rules && instance.imported_state().exists() {
        write_rules(&present)?;
    } else if replaced.is_ok() && !takes_rules && present != imported.config {
        write_rules(&imported.config)?;
        note!("rota: the rules here are kept; the backup's are in {}", kept.display());
    }
    replaced
}

fn restart(instance: &Instance, server: std::os::unix::net::UnixStream) -> Result<()> {
    Client::import(server)?;
    super::await_that("the server to start again; see its log", || {
        sys::socket::connect(&instance.socket()).is_ok()
    })
}
