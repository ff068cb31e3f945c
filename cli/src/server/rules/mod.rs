//! Putting new rules in force: from the file, or from `rota account` and into the file.

mod bookings;
mod file;
pub mod public;
mod rename;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use file::RulesFile;
use rota_core::command::{AccountChange, Caller, RuleChange};
use rota_core::config::{Config, ConfigError, DEFAULT_ACCOUNT, Roster};
use rota_core::job::JobId;
use rota_core::policy::Policy;
use rota_core::units::Span;
use rota_core::words::{Name, enumerated};

use super::connection::Replies;
use super::links::is_simulated;
use super::message::Message;
use super::policies::Policies;
use super::shared::Shared;

const WOULD_BREAK: &str = "nothing is changed, since the rules would then be wrong";
const MAX_CHANGES: usize = 1000;
const NO_GROUP: &str = " on the server, or its directory does not answer";

pub struct Rules {
    /// The text that the rules in force were read from.
    text: String,
}

/// A `rota config reload` whose scripts have been loaded.
pub struct Reload {
    pub caller: Caller,
    pub replies: Replies,
    pub text: String,
    pub policy: Result<Policy, ConfigError>,
}

/// Changes to the rules that someone asks for.
pub struct Edit {
    pub caller: Caller,
    pub changes: Vec<RuleChange>,
    /// For `rota invite --speaks-for`, how long the token is good for. The one change names the node.
    pub invitation: Option<Span>,
    pub replies: Replies,
}

/// The rules as an edit would leave them.
pub struct Draft {
    text: String,
    config: Config,
    notes: Vec<String>,
    /// The groups that it names, and the rules in force do not.
    pub new_groups: BTreeSet<Name>,
}

impl Rules {
    pub fn new(text: String) -> Rules {
        Rules { text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns a note on the jobs that the new rules strand.
    pub fn adopt(
        &mut self,
        shared: &mut Shared,
        config: Config,
        text: String,
    ) -> Result<Option<String>> {
        let stranded = shared.state().stranded_jobs();
        shared.change(|state, _| state.reconfigure(config))?;
        shared.change(|state, cx| state.keep_bookings(cx.now));
        self.text = text;
        protect_file(shared);
        Ok(stranded_note(shared, &stranded, "under these rules"))
    }

    /// Judges the changes, and makes none yet.
    pub fn draft(&self, shared: &Shared, caller: &Caller, changes: &[RuleChange]) -> Result<Draft> {
        ensure!(changes.len() <= MAX_CHANGES, "that is more than {MAX_CHANGES} changes at once");
        let mut file = RulesFile::parse(&self.text)?;
        let mut notes = Vec::new();
        // Each change is judged as things are after the one before.
        let mut trial = shared.state().clone();
        let is_update =
            matches!(changes, [RuleChange::Unbook(old), RuleChange::Book(new)] if *old == new.name);
        for change in changes {
            match change {
                RuleChange::Account(account, change) => {
                    trial.permit_change(caller, account, change)?;
                    if *change == AccountChange::Remove {
                        // Any that it still has have ended.
                        bookings::remove(file.document(), "account", account);
                    }
                }
                RuleChange::Book(booking) => {
                    trial.permit_booking(caller, booking.preempts)?;
                    let (state, now) = (shared.state(), shared.now);
                    bookings::put(file.document(), state, now, caller, booking, is_update)?;
                    validate(shared, &file.text()).map_err(bookings::without_place)?;
                }
                RuleChange::Unbook(name) => {
                    trial.permit_unbooking(caller, name)?;
                    if is_update {
                        continue;
                    }
                    bookings::remove(file.document(), "name", name);
                }
                _ => trial.require_admin(caller, "change that rule")?,
            }
            file.change(change)?;
            if let RuleChange::Account(account, change) = change
                && let AccountChange::Members { coordinators: false, add, names } = change
            {
                let old = &trial.config().accounts;
                let new = validate(shared, &file.text()).context(WOULD_BREAK)?.accounts;
                if *add {
                    // A coordinator's adding must not take anyone out of the limits that they are under.
                    let (newcomers, settled): (Vec<_>, Vec<_>) = names
                        .iter()
                        .cloned()
                        .partition(|user| trial.is_admin(caller) && !old.names(user));
                    file.keep_defaults(&settled, old, &new)?;
                    file.unpin(DEFAULT_ACCOUNT, |user| newcomers.iter().any(|name| name == user));
                    for user in settled {
                        let default = old.default_of(&user);
                        let moving = RuleChange::Account(
                            account.clone(),
                            AccountChange::DefaultFor(user.clone()),
                        );
                        if *default != **account && !changes.contains(&moving) {
                            notes.push(format!(
                                "{user}'s default account stays {default}; their jobs name this one \
                                 with --account, or an admin runs `rota account set-default`"
                            ));
                        }
                    }
                } else {
                    file.tidy_defaults(names, &new)
                }
            }
            let config = validate(shared, &file.text()).context(WOULD_BREAK)?;
            trial.permit_new_defaults(caller, &config)?;
            trial.reconfigure(config)?;
        }
        let text = file.text();
        // A group that is in force already stands in nobody's way while the directory is down.
        let new_groups = &shared.source(&text).groups() - &shared.source(&self.text).groups();
        Ok(Draft { text, config: trial.config().clone(), notes, new_groups })
    }

    /// Writes a draft of this turn and puts it in force. Returns what the caller should know.
    pub fn apply(&mut self, shared: &mut Shared, draft: Draft) -> Result<Vec<String>> {
        let (Draft { text, config, notes, new_groups }, found) = (draft, shared.directory.groups());
        let is_known = |group: &Name| !new_groups.contains(group) || found.contains_key(group);
        shared.source(&text).check_groups(is_known, NO_GROUP).context(WOULD_BREAK)?;
        self.write(shared, &text)?;
        Ok(notes.into_iter().chain(self.adopt(shared, config, text)?).collect())
    }

    /// Renames the node in the state and in the file, and returns what the caller should know.
    pub fn rename_node(
        &mut self,
        shared: &mut Shared,
        old: &Name,
        new: &Name,
    ) -> Result<Vec<String>> {
        let (mut config, mut notes) = (shared.config().clone(), Vec::new());
        if config.names_node(old) {
            ensure!(
                !config.names_node(new),
                "rota.toml names both {old} and {new}; take one of them out and reload, or choose another name"
            );
            let text = rename::renamed(&self.text, old, new)?;
            config = read(shared, &text).context(WOULD_BREAK)?;
            self.write(shared, &text)?;
            self.text = text;
            notes.push(format!("rota.toml now has {new} in place of {old}"));
        } else {
            ensure!(
                is_simulated(&config, new) == is_simulated(&config, old),
                "rota.toml has a simulated node {new}; choose another name"
            );
        }
        shared.change(|state, _| state.rename_node(old, new, config))?;
        Ok(notes)
    }

    fn write(&self, shared: &Shared, text: &str) -> Result<()> {
        let path = &shared.instance.config;
        ensure!(
            shared.instance.config_text()? == self.text,
            "{} has changed since the server read it; an admin must run `rota config reload` first",
            path.display()
        );
        crate::sys::replace_file(path, 0o644, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Has the groups looked up on another thread, which then sends the edit back.
pub fn look_up_groups(shared: &Shared, groups: BTreeSet<Name>, edit: Edit) {
    let (directory, inbox) = (shared.directory.clone(), shared.inbox.clone());
    crate::sys::on_own_thread(move || {
        directory.learn(groups);
        inbox.send(Message::GroupsLookedUp(edit.into()))
    });
}

/// Reads the file, and has its groups looked up and its scripts loaded on another thread.
pub fn begin_reload(shared: &mut Shared, policies: &Policies, caller: Caller, replies: Replies) {
    let read = || -> Result<_> {
        shared.state().require_admin(&caller, "reload the configuration")?;
        let text = shared.instance.config_text().map_err(not_reloaded)?;
        Ok((validate(shared, &text).map_err(not_reloaded)?, text))
    };
    let (config, text) = match read() {
        Ok(read) => read,
        Err(why) => return shared.reply(replies, Err(why)),
    };
    let (directory, source) = (shared.directory.clone(), shared.source(&text));
    let needed = config.names_in_use(&source, shared.now, crate::sys::clock::zone(shared.now));
    let rules = config.policy;
    policies.spawn(move |_, workers| {
        directory.learn(source.groups());
        let found = directory.groups();
        let is_known = |group: &Name| !needed.contains(group) || found.contains_key(group);
        let checked = source.check_groups(is_known, NO_GROUP);
        let policy = checked.and_then(|()| Policy::load(&rules, workers));
        Message::ScriptsLoaded(Reload { caller, replies, text, policy }.into())
    })
}

impl Reload {
    /// `rota account` may have written the file while the scripts were loading.
    pub fn is_outdated(&self, shared: &Shared) -> bool {
        self.policy.is_ok() && shared.instance.config_text().is_ok_and(|now| now != self.text)
    }
}

pub fn not_reloaded(why: anyhow::Error) -> anyhow::Error {
    anyhow!("{why:#}\nThe server keeps its present configuration.")
}

/// The configuration in this text, with its groups' members as they are known.
fn read(shared: &Shared, text: &str) -> Result<Config> {
    let mut config = Config::read(&shared.source(text))?;
    let barred = shared.config().roster().barred.clone();
    config.set_roster(Roster { groups: shared.directory.groups(), barred });
    Ok(config)
}

/// The configuration in this text, if the server can go over to it as things are.
pub fn validate(shared: &Shared, text: &str) -> Result<Config> {
    let config = read(shared, text)?;
    check_nodes(shared, &config, true)?;
    shared.state().check_jobs_survive(&config)?;
    shared.state().check_bookings(shared.now, &config)?;
    let runs = shared.state().running_jobs().filter_map(|job| job.current_run());
    for node in runs.filter(|run| run.gpus() > 0).flat_map(|run| run.nodes()) {
        if is_simulated(&config, node) != is_simulated(shared.config(), node) {
            bail!("jobs hold cards of {node}; let them end before changing `simulated`");
        }
    }
    Ok(config)
}

/// While a driver shows no cards, what the file says of them cannot be judged.
pub fn check_nodes(shared: &Shared, config: &Config, with_cards: bool) -> Result<()> {
    super::links::check_logins(shared, config)?;
    let mut machines = shared.state().hardware();
    machines.entry(shared.own_name.clone()).or_default();
    let each = machines.iter().map(|(name, found)| {
        let shows_cards = with_cards && found.note.is_none() && !found.cards.is_empty();
        (name.clone(), shows_cards.then_some(found))
    });
    Ok(shared.state().with_present_indices(config).check_nodes(&each.collect::<Vec<_>>())?)
}

/// A note on the jobs that a change has stranded. Those that were stranded `before` it are in order.
pub fn stranded_note(shared: &Shared, before: &[JobId], change: &str) -> Option<String> {
    let mut jobs = shared.state().stranded_jobs();
    jobs.retain(|job| before.binary_search(job).is_err());
    (!jobs.is_empty())
        .then(|| format!("{change}, {} can never start; see `rota why`", enumerated("job", jobs)))
}

/// What an admin should know after a reload.
pub fn reload_notes(shared: &Shared, stranded: Option<String>) -> Vec<String> {
    let missing = shared.directory.missing().into_iter().map(|group| {
        format!(
            "the server finds no group {group} now, so its members stay as they were last known"
        )
    });
    missing.chain(stranded).collect()
}

pub fn protect_file(shared: &Shared) {
    if shared.config().notify.may_hold_secret() {
        public::keep_private(&shared.instance.config);
    }
}
