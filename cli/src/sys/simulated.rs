//! A made-up host, which stands in for the clocks and the disk on the thread of a test.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rota_core::units::Time;

pub struct Host {
    pub wall_time: Time,
    pub uptime_ms: i64,
    pub boots: u32,
    pub disk: BTreeMap<Vec<u8>, Vec<u8>>,
    pub is_full: bool,
    /// The next commit does not return, and its batch is lost or stored.
    pub commit_fault: Option<CommitFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFault {
    Lost,
    Stored,
}

thread_local!(pub static HOST: RefCell<Option<Host>> = const { RefCell::new(None) });

/// `None` on the real host.
pub fn with<T>(work: impl FnOnce(&mut Host) -> T) -> Option<T> {
    HOST.with_borrow_mut(|host| host.as_mut().map(work))
}

pub fn is_on() -> bool {
    with(|_| ()).is_some()
}
