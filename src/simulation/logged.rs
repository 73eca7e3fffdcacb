//! Lets a test read what its brokers have logged.

use std::cell::RefCell;
use std::io::{self, Write};

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What this thread's brokers have logged since the last call.
pub fn take_log() -> String {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| tracing_subscriber::fmt().with_writer(|| LogWriter).init());
    String::from_utf8(LOG.take()).unwrap()
}
