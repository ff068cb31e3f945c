//! The server's TCP ports: `cluster.listen` for nodes, and `cluster.web`.

use std::net::SocketAddr;

use anyhow::{Result, anyhow, bail};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::AbortHandle;

use super::members::Members;
use super::shared::Shared;
use super::web;
use crate::sys;

#[derive(Default)]
pub struct Ports {
    nodes: Option<Port>,
    web: Option<Port>,
}

/// Dropping a port stops its listening. Connections that are open stay so.
pub struct Port {
    configured: SocketAddr,
    bound: SocketAddr,
    task: AbortHandle,
}

impl Port {
    /// `key` is the setting that gave the address. Call it inside a runtime.
    pub fn open<F>(
        configured: SocketAddr,
        key: &str,
        serve: impl FnOnce(TcpListener) -> F,
    ) -> Result<Port>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let bind = || {
            let socket =
                if configured.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(configured)?;
            socket.listen(1024)
        };
        let listener = bind().map_err(|error| {
            anyhow!(
                "cannot listen on {configured} (`{key}` under [cluster]): {}",
                sys::reason(&error)
            )
        })?;
        let bound = listener.local_addr()?;
        Ok(Port { configured, bound, task: tokio::spawn(serve(listener)).abort_handle() })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Ports {
    pub fn for_nodes(&self) -> Option<SocketAddr> {
        Some(self.nodes.as_ref()?.bound)
    }

    pub fn for_web(&self) -> Option<SocketAddr> {
        Some(self.web.as_ref()?.bound)
    }

    /// Changes both ports or neither. Call it inside a runtime.
    pub fn configure(
        &mut self,
        shared: &mut Shared,
        members: &mut Members,
        nodes: Option<SocketAddr>,
        web: Option<SocketAddr>,
    ) -> Result<()> {
        let differs =
            |port: &Option<Port>, wanted| port.as_ref().map(|port| port.configured) != wanted;
        let mut new_for_nodes = None;
        if differs(&self.nodes, nodes)
            && let Some(wanted) = nodes
        {
            if self.for_nodes().is_some_and(|bound| bound.port() == wanted.port()) {
                bail!("to listen on another address with the same port, restart the server");
            }
            new_for_nodes = Some(members.listen(shared, wanted)?);
        }
        if differs(&self.web, web) {
            self.web = web.map(|wanted| web::listen(wanted, &shared.inbox)).transpose()?;
        }
        if differs(&self.nodes, nodes) {
            self.nodes = new_for_nodes;
        }
        Ok(())
    }
}
