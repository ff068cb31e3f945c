//! The large faults. Small ones happen where [`World::small_fault`] is asked.

use super::{SECOND, Step, World, host};
use crate::sys::simulated::CommitFault;

impl World {
    pub fn fault(&mut self) {
        let (kind, node) = (self.random.below(12), self.random.below(self.nodes.len()));
        self.trace(|| format!("fault {kind}, on node {node}"));
        match kind {
            0 => self.crash_server(),
            1 | 2 => host(|host| host.commit_fault = Some(CommitFault::Lost)),
            3 | 4 => host(|host| host.commit_fault = Some(CommitFault::Stored)),
            5 => {
                host(|host| host.is_full = true);
                self.within(30 * SECOND, Step::Free);
            }
            6 => {
                let most = self.random.pick(&[5 * SECOND, 3600 * SECOND]);
                host(|host| {
                    host.wall_time.0 = host.wall_time.0 + self.random.between(0, 2 * most) - most
                });
            }
            7 => {
                if let Some(wire) = self.nodes[node].wire {
                    self.cut(wire);
                }
            }
            8 => self.take_down(node),
            9 => {
                if let Some(&id) = self.nodes[node].processes.keys().next() {
                    self.exit(node, id, None);
                }
            }
            _ => {
                self.take_down(node);
                self.reboot(node);
                if node == 0 {
                    host(|host| (host.boots, host.uptime_ms) = (host.boots + 1, 0));
                }
            }
        }
    }

    /// Ends the node's process, which comes back later. What it had sent may still arrive.
    fn take_down(&mut self, node: usize) {
        if node == 0 {
            return self.crash_server();
        }
        if let Some(wire) = self.nodes[node].wire {
            self.within(15 * SECOND, Step::ServerNotices(wire));
            let longest = self.random.pick(&[100, 60 * SECOND]);
            self.within(longest, Step::Dial(node));
        }
        self.nodes[node].restart();
    }

    pub fn calm(&mut self) {
        self.is_calm = true;
        host(|host| host.commit_fault = None);
    }
}
