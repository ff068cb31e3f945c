//! Which part takes each message, request and report.

use std::time::Duration;

use anyhow::{Result, anyhow};
use rota_core::command::{Caller, RuleChange};
use rota_core::job::Finish;
use rota_core::state::Archive;
use rota_core::units::Span;
use rota_core::words::Name;

use super::{Engine, Turn};
use crate::server::connection::{Peer, Replies};
use crate::server::housekeeping::Housekeeping;
use crate::server::intake::{Intake, IntakeContext, PendingRequest, RequestKind};
use crate::server::links::{self, ReportedEnd};
use crate::server::message::Message;
use crate::server::rules::{self, Draft, Edit, Reload};
use crate::server::{audit, notify, snapshots, users};
use crate::wire::link::{Report, Service};
use crate::wire::{Query, Reply, Request};

impl Engine {
    pub(super) fn route(&mut self, message: Message, turn: &mut Turn) -> Result<()> {
        let shared = &mut self.shared;
        let Some(message) = users::turn_away_barred(shared, message) else { return Ok(()) };
        match message {
            Message::Request { peer, request, replies } => {
                let at_once = self.links.look_before(shared, (peer, request, replies));
                if let Some((peer, request, replies)) = at_once {
                    self.route_request(peer, request, replies, turn)?
                }
            }
            Message::CardsSeen { peer, request, replies } => {
                self.route_request(peer, request, replies, turn)?
            }
            Message::Tunnel(request) => turn.tunnels.push(request),
            Message::Upload { user, listing, client } => {
                self.snapshots.receive(shared, user, listing, client)
            }
            Message::Handshake(handshake) => {
                self.members.admit(shared, &mut self.links, &mut self.tunnels, handshake)?
            }
            Message::Report { node, link, report } => {
                self.route_report(&self.links.present_name(node, link), link, report)?
            }
            Message::LinkLost { node, link, why } => {
                self.links.lose(shared, &self.links.present_name(node, link), link, &why)
            }
            Message::DirectoryChanged => self.users.follow_directory(shared)?,
            Message::GroupsLookedUp(edit) => self.edit_rules(*edit, true)?,
            Message::WebSnapshot(request) => turn.web_snapshots.push(request),
            // Every turn looks for the clients that have gone, and for the notices that were sent.
            Message::WatcherLeft | Message::NoticeSent => {}
            Message::Stop => turn.is_stopping = true,
            Message::FolderChecked { user } => {
                self.with_intake(|intake, cx| intake.resume(cx, user))?
            }
            Message::PolicyDecided(decided) => {
                self.with_intake(|intake, cx| intake.take_decision(cx, *decided))?
            }
            Message::ShadowDecided(result) => result.record(shared)?,
            Message::ScriptsLoaded(reload) => self.finish_reload(*reload)?,
            Message::CardsRediscovered { notes, replies } => {
                let notes = [notes, shared.state().moved_cards()].concat();
                shared.reply(replies, Ok(Reply::Notes(notes)));
            }
            Message::ClusterAnswered(call) => self.forwarding.take_answer(shared, *call),
            Message::ForecastsDone(round) => self.forecaster.end_round(*round),
            Message::FindEnded { first, last, answer } => {
                let _ = answer.send(shared.store.ended(first, last));
            }
            Message::NextStep(command) => self.long_commands.resume(shared, *command)?,
            Message::NextRecords(listing) => turn.listings.push(listing),
        }
        Ok(())
    }

    /// A request that changes the lab is audited if it succeeds.
    fn route_request(
        &mut self,
        peer: Peer,
        request: Request,
        replies: Replies,
        turn: &mut Turn,
    ) -> Result<()> {
        let (shared, caller) = (&mut self.shared, &peer.caller);
        let outcome: Result<Reply> = match request {
            Request::Submit { key, options, payload } => {
                let kind = RequestKind::Submit(key, *payload);
                return self.take_in(PendingRequest { peer, options: *options, kind, replies });
            }
            Request::Update { job, options } => {
                let kind = RequestKind::Update(job);
                return self.take_in(PendingRequest { peer, options: *options, kind, replies });
            }
            Request::Requeue { hold, selection, options } => {
                let kind = RequestKind::Requeue { hold, selection };
                return self.take_in(PendingRequest { peer, options: *options, kind, replies });
            }
            Request::Query(Query::Try(options, payload)) => {
                let kind = RequestKind::Try(*payload);
                return self.take_in(PendingRequest { peer, options: *options, kind, replies });
            }
            Request::Query(query) => {
                if let Query::Watch(job) = query {
                    self.clients.add(shared, caller, job, &replies);
                }
                turn.queries.push((peer, query, replies));
                return Ok(());
            }
            Request::Act { action, selection } => {
                return self.long_commands.begin(shared, peer.caller, action, &selection, replies);
            }
            Request::Reload => {
                rules::begin_reload(shared, &self.policies, peer.caller, replies);
                return Ok(());
            }
            Request::Rules(changes) => {
                let edit = Edit { caller: peer.caller, changes, invitation: None, replies };
                return self.edit_rules(edit, false);
            }
            Request::User { name, change } => {
                let rules = shared.source(self.rules.text());
                return self.users.change(shared, &rules, caller, (name, change), replies);
            }
            Request::RenameNode { old, new } => {
                let (links, rules) = (&mut self.links, &mut self.rules);
                let notes = self.members.rename(shared, links, rules, caller, (&old, &new));
                if notes.is_ok() {
                    audit::command(shared, caller, "rename", format!("node {old} to {new}"))?;
                    self.notifier.rename_node(&mut shared.store, &old, &new)?;
                    self.follow_rules()?;
                }
                notes.map(Reply::Notes)
            }
            Request::Nodes { names, change } => {
                let notes =
                    shared.change(|state, cx| state.change_nodes(cx, caller, &names, &change));
                if notes.is_ok() {
                    audit::nodes(shared, caller, &names, &change)?;
                }
                notes.map(Reply::Notes).map_err(Into::into)
            }
            Request::Invite { name, lasting, speaks_for } if speaks_for.is_empty() => {
                self.invite(caller, &name, lasting, &speaks_for)?
            }
            Request::Invite { name, lasting, speaks_for } => {
                let changes = vec![RuleChange::SpeaksFor(name, speaks_for)];
                let invitation = Some(lasting);
                let edit = Edit { caller: peer.caller, changes, invitation, replies };
                return self.edit_rules(edit, false);
            }
            Request::RemoveNode { name, force } => {
                let notes = self.members.remove(shared, &mut self.links, caller, &name, force);
                if notes.is_ok() {
                    audit::command(shared, caller, "remove", format!("node {name}"))?;
                }
                notes.map(Reply::Notes)
            }
            Request::TestNotify => match self.notifier.test(shared, caller, &replies) {
                Ok(()) => return Ok(()),
                Err(why) => Err(why),
            },
            Request::Import => {
                let is_allowed = caller.owns_server && caller.node.is_none();
                if !is_allowed || !shared.instance.imported_state().is_dir() {
                    Err(anyhow!("only the user who runs the server may import, on its own host"))
                } else if shared.store.is_in_use()? || shared.state().live_jobs().next().is_some() {
                    Err(anyhow!(crate::store::IN_USE))
                } else {
                    self.is_importing = true;
                    turn.is_stopping = true;
                    Ok(Reply::Done)
                }
            }
            Request::Stop => {
                let allowed = shared.state().require_admin(caller, "stop the server");
                if allowed.is_ok() {
                    turn.is_stopping = true;
                    audit::command(shared, caller, "stop", "the server".into())?;
                }
                allowed.map(|()| Reply::Done).map_err(Into::into)
            }
            Request::Reach { .. } | Request::Upload(_) => {
                Err(anyhow!("that is for a connection to ask"))
            }
        };
        self.shared.reply(replies, outcome);
        Ok(())
    }

    pub(super) fn route_report(&mut self, node: &Name, link: u64, report: Report) -> Result<()> {
        let (shared, links) = (&mut self.shared, &mut self.links);
        if !links.expects(node, link, &report) {
            return Ok(());
        }
        match report {
            Report::Here { hardware, runs, conditions } => {
                links.reconcile(shared, node, hardware, runs.into_iter().collect())?;
                links.take_conditions(shared, node, &conditions);
                self.folders.check_waiting_on(shared, links, node);
            }
            Report::Ended { run, finish, ago, reading, facts } => {
                links.take_end(shared, node, run, ReportedEnd { finish, facts, ago }, reading)?
            }
            Report::Prepared { run, serial, port, hindrance } => {
                let port =
                    port.map_err(|why| hindrance.map_or(Finish::Declined(why), Finish::PutOff));
                self.launches.take_readiness(shared, links, node, run, serial, port)
            }
            Report::Inspected(is_there) => self.folders.take_answers(shared, node, &is_there),
            Report::Supplied(reason) => {
                shared.change(|state, _| state.try_again_on(node, Some(&links::sanitize(&reason))))
            }
            Report::Conditions(conditions) => links.take_conditions(shared, node, &conditions),
            Report::Hardware { hardware, anew } => {
                links.take_hardware(shared, node, hardware, anew)?
            }
            Report::Readings(readings) => links.take_readings(shared, node, readings)?,
            Report::CheckingOut { run, workdir } => {
                if let Some(client) = snapshots::note_checkout(shared, node, run, workdir)? {
                    shared.outbox.services.push((node.clone(), Service::Snapshot(run), client));
                }
            }
            Report::Disk(disk) => links.take_disk(node, disk),
            Report::Started(run) => notify::note_start(shared, node, run),
        }
        Ok(())
    }

    fn take_in(&mut self, request: PendingRequest) -> Result<()> {
        self.with_intake(|intake, cx| intake.take(cx, request))
    }

    fn with_intake<T>(&mut self, work: impl FnOnce(&mut Intake, &mut IntakeContext) -> T) -> T {
        let Engine { intake, shared, policies, links, folders, forecaster, .. } = self;
        work(intake, &mut IntakeContext { shared, policies, links, folders, forecaster })
    }

    /// An edit that names a new group comes a second time, once the directory has been asked.
    fn edit_rules(&mut self, edit: Edit, has_asked: bool) -> Result<()> {
        let draft = self.draft(&edit);
        if !has_asked
            && let Ok(Draft { new_groups, .. }) = &draft
            && !new_groups.is_empty()
        {
            rules::look_up_groups(&self.shared, new_groups.clone(), edit);
            return Ok(());
        }
        let (shared, Edit { caller, changes, invitation, replies }) = (&mut self.shared, edit);
        let before = self.rules.text().to_owned();
        let notes = match draft.and_then(|draft| self.rules.apply(shared, draft)) {
            Ok(notes) => notes,
            Err(why) => {
                shared.reply(replies, Err(why));
                return Ok(());
            }
        };
        let outcome = match (invitation, &changes[..]) {
            (Some(lasting), [RuleChange::SpeaksFor(node, users)]) => {
                self.invite(&caller, node, lasting, users)?
            }
            _ => {
                audit::rules(shared, &caller, &changes, &before, self.rules.text())?;
                Ok(Reply::Notes(notes))
            }
        };
        self.shared.reply(replies, outcome);
        self.follow_rules()
    }

    fn draft(&self, Edit { caller, changes, invitation, .. }: &Edit) -> Result<Draft> {
        if let (Some(_), [RuleChange::SpeaksFor(node, _)]) = (invitation, &changes[..]) {
            self.members.check_invitation(&self.shared, self.ports.for_nodes(), caller, node)?;
        }
        self.rules.draft(&self.shared, caller, changes)
    }

    /// The outer error is the store's, the inner one a refusal.
    fn invite(
        &mut self,
        caller: &Caller,
        node: &str,
        lasting: Span,
        speaks_for: &[String],
    ) -> Result<Result<Reply>> {
        let shared = &mut self.shared;
        let token = self.members.invite(shared, self.ports.for_nodes(), caller, node, lasting);
        if token.is_ok() {
            let what = match speaks_for {
                [] => format!("node {node}"),
                users => format!("node {node}, which speaks for {}", users.join(", ")),
            };
            audit::command(shared, caller, "invite", what)?;
        }
        Ok(token.map(Reply::Invited))
    }

    /// Puts a reloaded file in force in every part that it bears on.
    fn finish_reload(&mut self, reload: Reload) -> Result<()> {
        let shared = &mut self.shared;
        if reload.is_outdated(shared) {
            rules::begin_reload(shared, &self.policies, reload.caller, reload.replies);
            return Ok(());
        }
        let Reload { caller, replies, text, policy } = reload;
        let before = self.rules.text().to_owned();
        let adopted = policy.map_err(Into::into).and_then(|policy| {
            let config = rules::validate(shared, &text)?;
            let (listen, web) = (config.network.listen, config.network.web);
            self.ports.configure(shared, &mut self.members, listen, web)?;
            Ok((policy, self.rules.adopt(shared, config, text)?))
        });
        let (policy, stranded) = match adopted {
            Ok(adopted) => adopted,
            Err(why) => {
                shared.reply(replies, Err(rules::not_reloaded(why)));
                return Ok(());
            }
        };
        self.links.rediscover_cards(shared, rules::reload_notes(shared, stranded), replies);
        let has_new_scripts = self.policies.replace(&mut shared.store, policy)?;
        audit::reload(shared, &caller, &before, self.rules.text(), has_new_scripts)?;
        self.follow_rules()
    }

    fn follow_rules(&mut self) -> Result<()> {
        self.folders.forget_answers();
        self.housekeeping = Housekeeping::due_in(Duration::ZERO);
        let rules = self.shared.source(self.rules.text());
        self.users.follow_rules(&mut self.shared, &rules)
    }
}
