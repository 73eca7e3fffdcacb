//! How long a client may keep the handshake acceptor waiting.
//!
//! The deadline ends only a wait for the client. A client whose password is queued for hashing keeps its slot.
//! Otherwise, in a burst of logins, every hash would be for a client that had been disconnected already.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

const MAX_HANDSHAKE: Duration = Duration::from_secs(10);
/// The limit while other clients wait for a slot.
const MAX_CONTENDED_HANDSHAKE: Duration = Duration::from_secs(2);
/// The limit on the wait for the first bytes while other clients wait. A client sends them at once,
/// however far away it is.
const MAX_CONTENDED_SILENCE: Duration = Duration::from_millis(100);

pub struct Deadline {
    began: Instant,
    has_sent: bool,
    /// How many clients wait for a slot.
    waiting: watch::Receiver<usize>,
}

impl Deadline {
    pub fn new(waiting: watch::Receiver<usize>) -> Self {
        Self { began: Instant::now(), has_sent: false, waiting }
    }

    /// Waits for an operation on the client's socket. The first is a read.
    pub async fn bound<T>(&mut self, op: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let has_sent = std::mem::replace(&mut self.has_sent, true);
        let time_is_up = async {
            let least = if has_sent { MAX_CONTENDED_HANDSHAKE } else { MAX_CONTENDED_SILENCE };
            sleep_until(self.began + least).await;
            _ = timeout_at(self.began + MAX_HANDSHAKE, self.waiting.wait_for(|&count| count > 0))
                .await;
        };
        tokio::select! {
            biased;
            result = op => result,
            () = time_is_up => Err(io::Error::other("it took too long to authenticate")),
        }
    }
}
