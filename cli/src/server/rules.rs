//! Putting new rules in force: from the file, or from `rota account` and into the file.

use anyhow::{Context, Result, anyhow, bail};
use rota_core::command::{AccountChange, Caller, RuleChange};
use rota_core::config::{Config, ConfigError, DEFAULT_ACCOUNT, Source};
use rota_core::policy::Policy;
use rota_core::words::listed;

use super::connection::Replies;
use super::engine::{Engine, Event, Turn};
use super::rules_file::RulesFile;
use crate::node::{DISCOVERY_TIMEOUT, Depth};
use crate::wire::Reply;
use crate::wire::link::Order;
use crate::wire::stored::Programs;

const WOULD_BREAK: &str = "nothing is changed, since the rules would then be wrong";

impl Engine {
    /// Its scripts are loaded on another thread first.
    pub(super) fn begin_reload(&mut self, caller: &Caller, replies: &Replies) -> Result<()> {
        self.state.require_admin(caller, "reload the configuration")?;
        let text = self.instance.config_text().map_err(unchanged)?;
        let (rules, caller, replies) =
            (self.vet(&text).map_err(unchanged)?.policy, caller.clone(), replies.clone());
        self.gate.aside(
            (self.inbox.clone(), false),
            move |_, workers| Policy::load(&rules, workers),
            move |engine, turn, policy| match policy {
                // `rota account` may have written it in the meantime.
                Ok(_) if engine.instance.config_text().is_ok_and(|now| now != text) => {
                    turn.replies.extend(
                        engine
                            .begin_reload(&caller, &replies)
                            .err()
                            .map(|why| (replies, Reply::refusal(&why))),
                    );
                    Ok(())
                }
                policy => engine.finish_reload(&caller, (text, policy), replies, turn),
            },
        );
        Ok(())
    }

    fn finish_reload(
        &mut self,
        caller: &Caller,
        (text, policy): (String, Result<Policy, ConfigError>),
        replies: Replies,
        turn: &mut Turn,
    ) -> Result<()> {
        let before = self.config_text.clone();
        let (policy, notes) =
            match policy.map_err(Into::into).and_then(|policy| Ok((policy, self.reload(text)?))) {
                Ok(loaded) => loaded,
                Err(why) => {
                    turn.replies.push((replies, Reply::refusal(&unchanged(why))));
                    return Ok(());
                }
            };
        let programs = Programs::from(&policy);
        self.audit_reload(caller, &before, programs != Programs::from(&*self.gate.policy))?;
        self.store.put_programs(&programs)?;
        self.gate.policy = policy.into();
        let (node, inbox) = (self.own_node.clone(), self.inbox.clone());
        // The answer waits for the drivers, so that the next command sees the cards. The engine does not.
        let answer = async move {
            let _ = tokio::time::timeout(DISCOVERY_TIMEOUT, node.look(Depth::Anew)).await;
            inbox.send(Event::Resume(Box::new(move |engine, turn| {
                turn.replies
                    .push((replies, Reply::Notes([notes, engine.state.moved_cards()].concat())));
                Ok(())
            })))
        };
        turn.after_commit.push(Box::new(|| drop(tokio::spawn(answer))));
        Ok(())
    }

    /// Returns what the caller should know.
    fn reload(&mut self, text: String) -> Result<Vec<String>> {
        let config = self.vet(&text)?;
        let (listener, web) =
            (self.new_listener(config.network.listen)?, self.new_web(config.network.web)?);
        self.listener =
            listener.or(self.listener.take().filter(|_| config.network.listen.is_some()));
        self.web = web.or(self.web.take().filter(|_| config.network.web.is_some()));
        self.adopt(config, text)?;
        self.own_node.set_simulated(self.is_simulated(&self.own_name));
        for node in self.links.keys().filter(|&node| *node != self.own_name) {
            self.order(node, Order::Simulate(self.is_simulated(node)));
            self.order(node, Order::Discover);
        }
        Ok(self.stranded())
    }

    pub(super) fn stranded(&self) -> Vec<String> {
        let jobs = Some(self.state.stranded_jobs()).filter(|jobs| !jobs.is_empty());
        jobs.map(|jobs| {
            format!("under these rules, job {} can never start; see `rota why`", listed(jobs))
        })
        .into_iter()
        .collect()
    }

    /// Returns what the caller should know.
    pub(super) fn change_rules(
        &mut self,
        caller: &Caller,
        changes: &[RuleChange],
    ) -> Result<Vec<String>> {
        const MAX_CHANGES: usize = 1000;
        anyhow::ensure!(
            changes.len() <= MAX_CHANGES,
            "that is more than {MAX_CHANGES} changes at once"
        );
        let (path, mut file) = (self.instance.config.clone(), RulesFile::parse(&self.config_text)?);
        // Each change is judged as things are after the one before.
        let (mut trial, mut notes) = (self.state.clone(), Vec::new());
        for change in changes {
            match change {
                RuleChange::Account(account, change) => {
                    trial.permit_change(caller, account, change)?
                }
                _ => trial.require_admin(caller, "change that rule")?,
            }
            file.change(change)?;
            if let RuleChange::Account(
                account,
                AccountChange::Members { coordinators: false, add, names },
            ) = change
            {
                let (old, new) = (
                    &trial.config().accounts,
                    self.vet(&file.text()).context(WOULD_BREAK)?.accounts,
                );
                let is_moved = |user: &String| {
                    changes.contains(&RuleChange::Account(
                        account.clone(),
                        AccountChange::DefaultFor(user.clone()),
                    ))
                };
                // A coordinator's adding must not take anyone out of the limits that they are
                // under.
                let is_newcomer = |user: &String| trial.is_admin(caller) && !old.names(user);
                if *add {
                    let settled: Vec<String> =
                        names.iter().filter(|user| !is_newcomer(user)).cloned().collect();
                    file.keep_defaults(&settled, old, &new)?;
                    file.unpin(DEFAULT_ACCOUNT, |user| {
                        names.iter().any(|name| name == user && is_newcomer(name))
                    });
                    for user in settled.iter().filter(|user| !is_moved(user)) {
                        let default = old.default_of(user);
                        if *default != **account {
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
            let config = self.vet(&file.text()).context(WOULD_BREAK)?;
            trial.permit_new_defaults(caller, &config)?;
            trial.reconfigure(config)?;
        }
        if self.instance.config_text()? != self.config_text {
            bail!(
                "{} has changed since the server read it; an admin must run `rota config reload` first",
                path.display()
            );
        }
        let text = file.text();
        crate::sys::replace_file(&path, 0o644, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.adopt(trial.config().clone(), text)?;
        Ok([notes, self.stranded()].concat())
    }

    /// The configuration in this text, if the server can go over to it as things are.
    fn vet(&self, text: &str) -> Result<Config> {
        let config = Config::read(&Source::new(&self.instance.config.display().to_string(), text))?;
        self.check_nodes(&config, true)?;
        self.state.check_jobs_survive(&config)?;
        let simulated = |config: &Config, name| {
            config.nodes.get(name).is_some_and(|node| node.simulated.is_some())
        };
        let mut busy = self
            .state
            .running_jobs()
            .filter_map(|job| job.current_run())
            .filter(|run| run.gpus() > 0)
            .flat_map(|run| run.nodes());
        if let Some(node) =
            busy.find(|&node| simulated(&config, node) != simulated(self.state.config(), node))
        {
            bail!("jobs hold cards of {node}; let them end before changing `simulated`");
        }
        Ok(config)
    }

    /// While a driver shows no cards, what the file says of them cannot be judged.
    pub(super) fn check_nodes(&self, config: &Config, with_cards: bool) -> Result<()> {
        let mut machines = self.state.hardware();
        machines.entry(self.own_name.clone()).or_default();
        let each = machines.iter().map(|(name, found)| {
            (
                name.clone(),
                Some(found)
                    .filter(|found| with_cards && found.note.is_none() && !found.cards.is_empty()),
            )
        });
        Ok(self.state.with_present_indices(config).check_nodes(&each.collect::<Vec<_>>())?)
    }

    pub(super) fn guard_rules(&self) {
        if self.state.config().notify.is_some() {
            super::public_rules::keep_private(&self.instance.config);
        }
    }

    fn adopt(&mut self, config: Config, text: String) -> Result<()> {
        self.with_state(|state, _| state.reconfigure(config))?;
        self.config_text = text;
        self.guard_rules();
        self.forget_folders();
        self.next_housekeeping = std::time::Instant::now();
        Ok(())
    }
}

fn unchanged(why: anyhow::Error) -> anyhow::Error {
    anyhow!("{why:#}\nThe server keeps its present configuration.")
}
