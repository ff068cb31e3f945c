//! Putting new rules in force: from the file, or from `rota account` and into the file.

mod file;
pub mod public;

use anyhow::{Context, Result, anyhow, bail, ensure};
use file::RulesFile;
use rota_core::command::{AccountChange, Caller, RuleChange};
use rota_core::config::{Config, ConfigError, DEFAULT_ACCOUNT, Source};
use rota_core::policy::Policy;
use rota_core::words::listed;

use super::connection::Replies;
use super::links::is_simulated;
use super::message::Message;
use super::policies::Policies;
use super::shared::Shared;

const WOULD_BREAK: &str = "nothing is changed, since the rules would then be wrong";
const MAX_CHANGES: usize = 1000;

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

impl Rules {
    pub fn new(text: String) -> Rules {
        Rules { text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn adopt(&mut self, shared: &mut Shared, config: Config, text: String) -> Result<()> {
        shared.change(|state, _| state.reconfigure(config))?;
        self.text = text;
        protect_file(shared);
        Ok(())
    }

    /// Makes all of the changes or none, and returns what the caller should know.
    pub fn change(
        &mut self,
        shared: &mut Shared,
        caller: &Caller,
        changes: &[RuleChange],
    ) -> Result<Vec<String>> {
        ensure!(changes.len() <= MAX_CHANGES, "that is more than {MAX_CHANGES} changes at once");
        let mut file = RulesFile::parse(&self.text)?;
        let mut notes = Vec::new();
        // Each change is judged as things are after the one before.
        let mut trial = shared.state().clone();
        for change in changes {
            match change {
                RuleChange::Account(account, change) => {
                    trial.permit_change(caller, account, change)?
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
        let path = &shared.instance.config;
        ensure!(
            shared.instance.config_text()? == self.text,
            "{} has changed since the server read it; an admin must run `rota config reload` first",
            path.display()
        );
        let text = file.text();
        crate::sys::replace_file(path, 0o644, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.adopt(shared, trial.config().clone(), text)?;
        Ok([notes, stranded_note(shared)].concat())
    }
}

/// Reads the file, and has its scripts loaded on another thread.
pub fn begin_reload(shared: &mut Shared, policies: &Policies, caller: Caller, replies: Replies) {
    let read = || -> Result<_> {
        shared.state().require_admin(&caller, "reload the configuration")?;
        let text = shared.instance.config_text().map_err(not_reloaded)?;
        Ok((validate(shared, &text).map_err(not_reloaded)?.policy, text))
    };
    match read() {
        Ok((rules, text)) => policies.spawn(move |_, workers| {
            let policy = Policy::load(&rules, workers);
            Message::ScriptsLoaded(Reload { caller, replies, text, policy }.into())
        }),
        Err(why) => shared.reply(replies, Err(why)),
    }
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

/// The configuration in this text, if the server can go over to it as things are.
pub fn validate(shared: &Shared, text: &str) -> Result<Config> {
    let config = Config::read(&Source::new(&shared.instance.config.display().to_string(), text))?;
    check_nodes(shared, &config, true)?;
    shared.state().check_jobs_survive(&config)?;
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

/// A note on the jobs that can no longer start, if there are any.
pub fn stranded_note(shared: &Shared) -> Vec<String> {
    let jobs = shared.state().stranded_jobs();
    if jobs.is_empty() {
        return Vec::new();
    }
    vec![format!("under these rules, job {} can never start; see `rota why`", listed(jobs))]
}

pub fn protect_file(shared: &Shared) {
    if shared.config().notify.is_some() {
        public::keep_private(&shared.instance.config);
    }
}
