//! Users' commands. A client that gets no answer asks again, as the real one does for a submission.

use rota_core::command::{Caller, Filter, NodeChange, Selection};
use rota_core::job::{Action, Begin, Gpus, JobId, JobOptions};
use rota_core::units::{Span, TimeLimit};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::lab::{USERS, node_name};
use super::{SECOND, Step, World, host};
use crate::payload::{CommandLine, Mode, Payload};
use crate::server::connection::Peer;
use crate::server::message::Message;
use crate::sys::inherited::Inherited;
use crate::wire::{Reply, Request};

pub struct UserCommand {
    pub user: &'static str,
    pub request: Request,
    /// The submission that it concerns, by its position.
    pub about: Option<usize>,
    /// Whether the server has said that it is done.
    pub is_acknowledged: bool,
    /// The id that a submission was answered with.
    pub id: Option<JobId>,
    waiting: Vec<UnboundedReceiver<Reply>>,
}

pub fn peer(user: &str) -> Peer {
    let caller = Caller::local(user.into(), user == "root");
    Peer { caller, uid: 1000, gid: 1000, read_only: None }
}

pub fn only(id: JobId) -> Selection {
    Selection { jobs: vec![id.into()], ..Selection::default() }
}

impl UserCommand {
    pub fn options(&self) -> Option<&JobOptions> {
        if let Request::Submit { options, .. } = &self.request { Some(options) } else { None }
    }

    pub fn action(&self) -> Option<Action> {
        if let Request::Act { action, .. } = self.request { Some(action) } else { None }
    }
}

impl World {
    pub fn new_command(&mut self) {
        let all = self.commands.iter().enumerate();
        let known: Vec<_> = all.filter_map(|(at, command)| Some((at, command.id?))).collect();
        let recent = &known[known.len().saturating_sub(4)..];
        let earlier = (!recent.is_empty()).then(|| self.random.pick(recent));
        match (self.random.below(12), earlier) {
            (0..4, Some((about, id))) => {
                let request = self.change(id);
                self.begin(self.commands[about].user, request, Some(about));
            }
            (4, _) => {
                let names = vec![node_name(self.random.below(self.nodes.len()))];
                let give_up =
                    if self.lab.gives_up { NodeChange::GiveUp } else { NodeChange::Resume };
                let change =
                    self.random.pick(&[NodeChange::Drain { reason: "fan".into() }, give_up]);
                self.begin("root", Request::Nodes { names, change }, None);
            }
            _ => {
                for _ in 0..self.random.between(1, 2) {
                    let parent =
                        if earlier.is_some() && self.random.one_in(4) { earlier } else { None };
                    let (user, request) =
                        (self.random.pick(&USERS), self.submission(parent.map(|(_, id)| id)));
                    self.begin(user, request, parent.map(|(about, _)| about));
                }
            }
        }
    }

    pub fn submission(&mut self, parent: Option<JobId>) -> Request {
        let random = &mut self.random;
        let nodes =
            if random.one_in(4) { random.between(1, self.nodes.len() as u64) as u32 } else { 1 };
        let share = random.one_in(5);
        let count = nodes * if share { 1 } else { random.pick(&[0, 1, 1, 1, 2]) };
        let options = JobOptions {
            nodes: Some(nodes),
            gpus: Some(Gpus { count, kind: None }),
            share,
            vram: share.then(|| random.pick(&["6G", "10G", "16G"]).parse().unwrap()),
            cpus: Some(random.pick(&[1, 1, 2, 5])),
            time: random
                .one_in(2)
                .then(|| TimeLimit(Some(Span::from_secs(random.between(10, 200))))),
            array: random
                .one_in(5)
                .then(|| random.pick(&["0-2", "1-5%2", "0-3%1"]).parse().unwrap()),
            dependency: parent.map(|id| {
                format!("{}:{id}", random.pick(&["afterok", "afterany"])).parse().unwrap()
            }),
            begin: random.one_in(10).then_some(Begin::After(Span::from_secs(40))),
            hold: random.one_in(10),
            immediate: random.one_in(20),
            no_requeue: random.one_in(5),
            ..JobOptions::default()
        };
        self.submission_with(options)
    }

    /// A submission's name and its command line are its position, by which the checks know it.
    pub fn submission_with(&self, mut options: JobOptions) -> Request {
        let serial = self.commands.len();
        options.name = Some(serial.to_string());
        let command = CommandLine {
            words: vec![serial.to_string().into()],
            folder: "/".into(),
            output: None,
            errors: None,
            input: None,
            appends: false,
            folder_id: None,
            script_path: None,
            snapshot: None,
            has_own_files: false,
            exported: Vec::new(),
            mode: Mode::Batch,
            inherited: Inherited {
                umask: 0o22,
                nice: 0,
                soft_limits: Vec::new(),
                hard_limits: Vec::new(),
            },
        };
        let mut key = [0; 20];
        key[..8].copy_from_slice(&host(|host| host.wall_time.0).to_be_bytes());
        key[12..].copy_from_slice(&(serial as u64).to_be_bytes());
        let payload = Payload { command, script: None, environment: Vec::new(), sweep: Vec::new() };
        Request::Submit { key, options: options.into(), payload: payload.into() }
    }

    pub fn change(&mut self, id: JobId) -> Request {
        let lasting = self.random.one_in(2).then_some(Span::from_secs(30));
        let action = match self.random.below(7) {
            0 | 1 => Action::Cancel,
            2 => Action::Hold { lasting },
            3 => Action::Release,
            4 | 5 => Action::Requeue { hold: self.random.one_in(4) },
            _ => {
                let (comment, time) =
                    (Some("updated".into()), Some(TimeLimit(Some(Span::from_secs(10)))));
                let options = JobOptions { comment, time, ..JobOptions::default() };
                return Request::Update { job: id.into(), options: options.into() };
            }
        };
        Request::Act { action, selection: only(id) }
    }

    /// Undoes all that people have done to keep jobs waiting.
    pub fn lift_holds(&mut self) {
        for user in USERS {
            let filter = Filter { user: Some(user.into()), ..Filter::default() };
            let selection = Selection { filter, ..Selection::default() };
            self.begin(user, Request::Act { action: Action::Release, selection }, None);
        }
        let drained = self.commands.iter().filter_map(|command| match &command.request {
            Request::Nodes { names, change: NodeChange::Drain { .. } } => Some(names[0].clone()),
            _ => None,
        });
        let resume = Request::Nodes { names: drained.collect(), change: NodeChange::Resume };
        self.begin("root", resume, None);
    }

    pub fn begin(&mut self, user: &'static str, request: Request, about: Option<usize>) {
        let at = self.commands.len();
        let command =
            UserCommand { user, request, about, is_acknowledged: false, id: None, waiting: vec![] };
        self.commands.push(command);
        self.within(10, Step::Ask(at));
        if self.small_fault(5) {
            let longest = self.random.pick(&[10, 20 * SECOND]);
            self.within(longest, Step::Ask(at));
        }
    }

    pub fn ask(&mut self, at: usize) {
        if self.server.is_none() {
            return self.within(20 * SECOND, Step::Ask(at));
        }
        let (replies, answers) = unbounded_channel();
        let command = &mut self.commands[at];
        command.waiting.push(answers);
        let (peer, request) = (peer(command.user), command.request.clone());
        self.arrive(Message::Request { peer, request, replies });
    }

    /// A server that fails refuses everything, and such a refusal settles nothing.
    pub fn collect_replies(&mut self, is_healthy: bool) {
        for at in 0..self.commands.len() {
            for mut answers in std::mem::take(&mut self.commands[at].waiting) {
                match answers.try_recv() {
                    Err(TryRecvError::Empty) => panic!("command {at} is not answered"),
                    Ok(Reply::Refused(_) | Reply::RefusedFor(..)) if is_healthy => {}
                    Ok(reply @ (Reply::Accepted(_) | Reply::Acted(_) | Reply::Notes(_)))
                        if !self.small_fault(10) =>
                    {
                        self.acknowledge(at, reply)
                    }
                    // Some give up, and never learn what became of it.
                    _ if self.small_fault(4) => {}
                    _ => self.within(5 * SECOND, Step::Ask(at)),
                }
            }
        }
    }

    fn acknowledge(&mut self, at: usize, reply: Reply) {
        self.trace(|| format!("command {at}: {reply:?} to {:?}", self.commands[at].request));
        let command = &mut self.commands[at];
        command.is_acknowledged = true;
        if let (Reply::Accepted(accepted), Some(_)) = (reply, command.options()) {
            let id = *command.id.get_or_insert(accepted.id);
            assert_eq!(id, accepted.id, "submission {at} has become two jobs");
        }
    }
}
