//! The command that `keelmq consume --queue` runs for one message.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use crate::client::{Answer, Job};

/// `EX_DATAERR` of sysexits.h: the input is wrong, so trying again would not help.
const REJECTS: i32 = 65;
/// Well below what the kernel allows a variable.
const MAX_KEY_BYTES: usize = 32 << 10;

pub struct Running(Receiver<io::Result<ExitStatus>>);

impl Running {
    pub fn start(words: &[OsString], topic: &str, job: &Job, input: Vec<u8>) -> io::Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped());
        command.env("KEELMQ_MESSAGE_TOPIC", topic);
        command.env("KEELMQ_MESSAGE_PARTITION", job.partition.to_string());
        command.env("KEELMQ_MESSAGE_OFFSET", job.record.offset.to_string());
        command.env("KEELMQ_MESSAGE_DELIVERIES", job.deliveries.to_string());
        match job.record.key.filter(|it| it.len() <= MAX_KEY_BYTES && !it.contains(&0)) {
            Some(key) => command.env("KEELMQ_MESSAGE_KEY", OsStr::from_bytes(key)),
            None => command.env_remove("KEELMQ_MESSAGE_KEY"),
        };
        let (mut child, (sender, receiver)) = (command.spawn()?, mpsc::channel());
        let mut pipe = child.stdin.take().expect("it is piped");
        // The command need not read its input, and may leave the pipe to a process that outlives it.
        std::thread::spawn(move || pipe.write_all(&input));
        std::thread::spawn(move || sender.send(child.wait()));
        Ok(Self(receiver))
    }

    /// `None` if it still runs after `patience`.
    pub fn wait(&self, patience: Duration) -> Option<io::Result<ExitStatus>> {
        self.0.recv_timeout(patience).ok()
    }
}

pub fn answer_for(status: ExitStatus) -> Answer {
    match status.code() {
        Some(0) => Answer::Accept,
        Some(REJECTS) => Answer::Reject,
        _ => Answer::Release,
    }
}
