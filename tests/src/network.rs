//! Links that a test can cut: a relay on loopback, and hosts in network namespaces.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{Output, has, has_root, until};

/// It stands between a node and the server, and can lose what goes either way.
pub struct Relay {
    pub address: String,
    /// Towards the server, and towards the node.
    losing: Arc<[AtomicBool; 2]>,
    open: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(server: &str) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay {
            address: listener.local_addr().unwrap().to_string(),
            losing: Arc::default(),
            open: Arc::default(),
        };
        let (server, losing, open) = (server.to_owned(), relay.losing.clone(), relay.open.clone());
        thread::spawn(move || {
            for node in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&server) else { continue };
                for (way, (from, to)) in
                    [(&node, &server), (&server, &node)].into_iter().enumerate()
                {
                    let (mut from, mut to, losing) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), losing.clone());
                    let _ = to.set_nodelay(true);
                    thread::spawn(move || {
                        let mut buffer = [0; 16 << 10];
                        while let Ok(length @ 1..) = from.read(&mut buffer) {
                            if !losing[way].load(Ordering::SeqCst)
                                && to.write_all(&buffer[..length]).is_err()
                            {
                                break;
                            }
                        }
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
                open.lock().unwrap().push(node);
            }
        });
        relay
    }

    pub fn lose_reports(&self) {
        self.losing[0].store(true, Ordering::SeqCst);
    }

    pub fn lose_orders(&self) {
        self.losing[1].store(true, Ordering::SeqCst);
    }

    /// Ends every connection, and lets new ones through whole.
    pub fn reset(&self) {
        let mut open = self.open.lock().unwrap();
        open.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        self.losing.iter().for_each(|way| way.store(false, Ordering::SeqCst));
    }
}

/// Hosts 10.0.0.1 and up, each in a namespace of its own, with a bridge in the first. The
/// machine's own network is not touched.
pub struct Hosts(Vec<Child>);

impl Hosts {
    pub fn new(count: usize) -> Option<Hosts> {
        if !has_root() || !has(Command::new("ip").arg("-V").output().is_ok(), "iproute2") {
            return None;
        }
        // Each namespace lasts as long as its `cat`, which ends with this process at the latest.
        let holder = |_| {
            Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap()
        };
        let hosts = Hosts((0..count).map(holder).collect());
        for (nth, holder) in hosts.0.iter().enumerate() {
            let namespace =
                |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
            until("the namespace exists", || {
                namespace(&holder.id().to_string()) != namespace("self")
            });
            hosts.ip(nth, "link set lo up");
            if nth == 0 {
                hosts.ip(0, "link add lan type bridge");
            } else {
                hosts.ip(
                    0,
                    &format!("link add port{nth} type veth peer name lan netns {}", holder.id()),
                );
                hosts.ip(0, &format!("link set port{nth} master lan up"));
            }
            hosts.ip(nth, &format!("address add 10.0.0.{}/24 dev lan", nth + 1));
            hosts.ip(nth, "link set lan up");
        }
        Some(hosts)
    }

    /// The command line that runs a program on a host.
    pub fn prefix(&self, nth: usize) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.0[nth].id())]
    }

    pub fn plug(&self, nth: usize, is_in: bool) {
        self.ip(0, &format!("link set port{nth} {}", if is_in { "up" } else { "down" }));
    }

    fn ip(&self, nth: usize, line: &str) {
        Output::of(
            Command::new("nsenter").arg(&self.prefix(nth)[1]).arg("ip").args(line.split(' ')),
        )
        .ok();
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|holder| drop(holder.kill().and_then(|()| holder.wait())));
    }
}
