//! `rota port`: a loopback port here that leads to one on a job's node.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, value_parser};

use super::follow::{self, Change, Follower};
use super::listener::{LocalPort, unavailable};
use super::stream::Endpoint;
use crate::client::Client;
use crate::client::lookup::Wanted;
use crate::client::relay::exit_by_signal;

#[derive(Args)]
pub struct Arguments {
    /// The job's id or name
    job: Wanted,
    /// The port on the job's node
    #[arg(value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// The port on this machine, or 0 for any free one [default: PORT]
    local: Option<u16>,
}

pub fn main(Arguments { job, port, local }: Arguments) -> Result<ExitCode> {
    let client = Client::find()?;
    let id = follow::find_live(&client, job)?.job.id;
    let mut follower = Follower::new(client)?;
    follower.observe(id);
    let mut local = local.unwrap_or(port);
    let mut is_listening = false;
    loop {
        match follower.next()? {
            Change::Started(address) if !is_listening => {
                follow::check_entry(&address)?;
                if address.place.is_here && local == port {
                    // Listening would take the port from the job's own service.
                    note!(
                        "rota: job {id} runs on this machine, so port {port} needs no forwarding, and Rota does not guard it"
                    );
                    note!(
                        "rota: this command stays in case the job moves; Ctrl-C ends it, and not the job"
                    );
                } else {
                    let way_out =
                        format!("give another, or 0 for any, as in `rota port {id} {port} 0`");
                    let listener = LocalPort::bind(local)
                        .map_err(|error| unavailable(local, &error, &way_out))?;
                    local = listener.number;
                    listener.forward(&follower.route, &Endpoint::Port { remote: port, local });
                    is_listening = true;
                    note!(
                        "rota: forwarding to port {port} on {}, for you alone, until Ctrl-C",
                        address.place.node
                    );
                }
                say!("127.0.0.1:{local}");
            }
            Change::Started(_) | Change::Ready(_) => {}
            Change::Requeued(_) => note!("rota: job {id} is back in the queue"),
            Change::Ended(job) => {
                note!("rota: {}", follow::ending(&job));
                return Ok(ExitCode::SUCCESS);
            }
            Change::Signal(signal) => return Ok(exit_by_signal(signal)),
        }
    }
}
