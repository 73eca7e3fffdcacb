//! What the black-box tests share: a broker process, a raw Kafka connection and record batches.
//!
//! Nothing here uses keelmq's library, so a mistake in its codecs cannot cancel itself out.
//! Declare this module as `pub mod common;`, so that the parts a test file leaves unused are not
//! reported as dead code.
//!
//! | Variable | Effect |
//! |---|---|
//! | `KEELMQ_TEST_BINARY` | the program to start, such as a release build |
//! | `KEELMQ_TEST_BROKER` | `127.0.0.1:PORT` of a running broker for [`Broker::start`] to use, which is how the tests themselves are checked against Apache Kafka |

pub mod batch;
mod broker;
mod connection;
pub mod filter;
mod literals;
pub mod requests;
pub mod security;

use std::thread;
use std::time::{Duration, Instant};

pub use broker::{Broker, Options, Stop, keelmq, run_to_exit, temp_dir};
pub use connection::{Connection, Pending};
pub use requests::Topic;

/// How long anything may take before a test gives up. No passing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A topic name that no other test or run uses.
pub fn unique_name() -> String {
    format!("test-{}", uuid::Uuid::new_v4().simple())
}
