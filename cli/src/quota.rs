//! What one user's connections may take of a server or a node.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rota_core::words::Name;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::wire::frame::{self, MAX_FRAME_BYTES};

const MAX_CONNECTIONS: usize = 2000;
/// A request up to this size never waits. The limit on connections bounds their sum.
const SMALL_REQUEST: u32 = 8 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    Local(u32),
    /// A user's connections from all nodes count together.
    Remote(Name),
}

/// One connection's hold on its user's room for requests.
pub struct Quota(Arc<Semaphore>);

impl Quota {
    pub fn claim(user: User) -> Result<Quota, String> {
        static ALL: Mutex<BTreeMap<User, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        let room = all.get(&user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let room = Arc::new(Semaphore::new(2 * MAX_FRAME_BYTES));
            all.retain(|_, room| room.strong_count() > 0);
            all.insert(user, Arc::downgrade(&room));
            room
        });
        if Arc::strong_count(&room) > MAX_CONNECTIONS {
            return Err(format!(
                "you have {MAX_CONNECTIONS} commands waiting on the server; end some"
            ));
        }
        Ok(Quota(room))
    }

    /// Waits for room, then reads a whole frame. The room is taken until the permit is dropped.
    pub async fn read(
        &self,
        mut from: impl AsyncRead + Unpin,
    ) -> io::Result<(Vec<u8>, SemaphorePermit<'_>)> {
        let length = from.read_u32_le().await?;
        let is_large = length > SMALL_REQUEST && length as usize <= MAX_FRAME_BYTES;
        let wanted = if is_large { length } else { 0 };
        let room = self.0.acquire_many(wanted).await.map_err(io::Error::other)?;
        let header = length.to_le_bytes();
        Ok((frame::read_raw((&header[..]).chain(from), MAX_FRAME_BYTES).await?, room))
    }
}
