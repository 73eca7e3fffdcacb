//! How long a client may keep the handshake acceptor waiting.
//!
//! Only a wait for the client counts towards its deadline. A client whose password is in line to be hashed keeps its turn,
//! or in a rush every hash would be for a client that had been sent away already.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

const MAX_HANDSHAKE: Duration = Duration::from_secs(10);
/// The same, while others wait for a place.
const MAX_CROWDED_HANDSHAKE: Duration = Duration::from_secs(2);
/// And for its first bytes then. A client sends them at once, however far away it is.
const MAX_CROWDED_SILENCE: Duration = Duration::from_millis(100);

pub struct Deadline {
    began: Instant,
    has_spoken: bool,
    /// How many wait for a place.
    crowd: watch::Receiver<usize>,
}

impl Deadline {
    pub fn new(crowd: watch::Receiver<usize>) -> Self {
        Self { began: Instant::now(), has_spoken: false, crowd }
    }

    /// Waits for an operation on the client's socket. The first is a read.
    pub async fn bound<T>(&mut self, op: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let has_spoken = std::mem::replace(&mut self.has_spoken, true);
        let time_is_up = async {
            let least = if has_spoken { MAX_CROWDED_HANDSHAKE } else { MAX_CROWDED_SILENCE };
            sleep_until(self.began + least).await;
            _ = timeout_at(self.began + MAX_HANDSHAKE, self.crowd.wait_for(|&count| count > 0))
                .await;
        };
        tokio::select! {
            biased;
            result = op => result,
            () = time_is_up => Err(io::Error::other("it took too long to authenticate")),
        }
    }
}
