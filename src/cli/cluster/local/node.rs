//! One node of a local cluster: a `keelmq serve` that can be started again on the same addresses.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::port::Port;
use super::tether::Tether;

const MEMORY: &str = "64MiB";

pub struct Node {
    /// The cluster's id for it, once it has registered.
    pub id: Option<i32>,
    pub data_dir: PathBuf,
    pub kafka: Port,
    pub http: Port,
    pub peer: Port,
    pub cpu: usize,
    /// `None` once its exit has been seen.
    pub child: Option<Child>,
}

impl Node {
    /// `join` is the peer addresses of all nodes.
    pub fn start(&mut self, join: &str) -> Result<(), String> {
        let started = self.spawn(join);
        self.child = Some(started.map_err(|it| format!("cannot start {}: {it}", self.name()))?);
        Ok(())
    }

    fn spawn(&self, join: &str) -> io::Result<Child> {
        let mut command = Tether::command()?;
        // The `KEELMQ_*` variables are meant for the user's real broker.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KEELMQ_") && name != "KEELMQ_IO" {
                command.env_remove(name);
            }
        }
        command.arg("serve").arg("--data-dir").arg(std::path::absolute(&self.data_dir)?);
        command.args(["--listen", &self.kafka.address(), "--http", &self.http.address()]);
        command.args(["--peer-listen", &self.peer.address(), "--join", join]);
        command.args(["--cpus", &self.cpu.to_string(), "--memory", MEMORY]);
        let log = OpenOptions::new().create(true).append(true).open(self.log())?;
        // In a group of its own it hears of Ctrl-C once, from the parent.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()
    }

    pub fn name(&self) -> String {
        self.id.map_or(format!("the node at {}", self.kafka.address()), |id| format!("node {id}"))
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// How it has ended, the first time that this is asked after its exit.
    pub fn take_exit(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        Some(status)
    }

    pub fn ask_to_stop(&self) {
        let Some(pid) = self.pid() else { return };
        // The user may have paused it. A child that has not been waited for can always be signalled.
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            let _ = kill(Pid::from_raw(pid as i32), signal);
        }
    }

    /// The last line of its log, which says why it has failed or what it waits for.
    pub fn last_words(&self) -> String {
        let log = fs::read(self.log()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let line = log.trim_end().lines().next_back().unwrap_or("it has logged nothing");
        line.trim_start_matches("keelmq: ").into()
    }

    fn log(&self) -> PathBuf {
        self.data_dir.with_extension("log")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // Either fails only when the process is already gone.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
