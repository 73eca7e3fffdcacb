//! Runs commands, and reads what they print.

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::common::batch::Record;
use crate::common::requests::only;
use crate::common::{Broker, Topic, keelmq, wait_for};

/// `line` is the arguments, separated by spaces.
pub fn command(broker: &Broker, line: &str) -> Command {
    let mut command = keelmq();
    command.args(line.split(' ')).args(["--broker", &broker.address().to_string()]);
    command
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (0, ""));
        self.stdout
    }

    /// For a command that may warn of what the test does on purpose.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout
    }

    /// Asserts that the command succeeded with one warning, which holds each of `parts`.
    #[track_caller]
    pub fn warns(self, parts: &[&str]) -> String {
        assert_eq!((self.status, self.stderr.lines().count()), (0, 1), "{}", self.stderr);
        parts.iter().for_each(|part| assert!(self.stderr.contains(part), "{}", self.stderr));
        self.stdout
    }

    /// Asserts that the command failed with one line, which holds each of `parts`.
    #[track_caller]
    pub fn fails_with(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stderr.lines().count()), (1, 1), "{}", self.stderr);
        parts.iter().for_each(|part| assert!(self.stderr.contains(part), "{}", self.stderr));
    }
}

pub fn run_command(mut command: Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    let output = command.stdin(stdin).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn run(broker: &Broker, line: &str, input: impl AsRef<[u8]>) -> Ran {
    run_command(command(broker, line), input)
}

#[track_caller]
pub fn produce(broker: &Broker, topic: &Topic, options: &str, input: impl AsRef<[u8]>) -> String {
    run(broker, format!("produce {} {options}", topic.name).trim_end(), input).ok()
}

#[track_caller]
pub fn consume(broker: &Broker, topic: &Topic, options: &str) -> String {
    run(broker, format!("consume {} --exit-at-end {options}", topic.name).trim_end(), "").succeeds()
}

pub fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The one object that a command reports with `--json`.
#[track_caller]
pub fn object(broker: &Broker, line: &str) -> Value {
    only(objects(&run(broker, &format!("{line} --json"), "").succeeds()))
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Whether a table has this row, whatever its columns' widths.
pub fn has_row(table: &str, row: &str) -> bool {
    table.lines().any(|line| line.split_whitespace().eq(row.split(' ')))
}

pub fn stored(broker: &Broker, topic: &Topic, partition: i32) -> Vec<Record> {
    broker.connect().read_all(topic, partition).into_iter().map(|(_, record)| record).collect()
}

/// A running command, which does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn start(broker: &Broker, line: &str) -> Self {
        Self(command(broker, line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn succeeds(&mut self) -> bool {
        wait_for("the command to exit", || self.0.try_wait().unwrap()).success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
