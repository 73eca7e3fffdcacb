//! What the commands do on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::common::{Broker, PATIENCE, keelmq, temp_dir, wait_for};
use crate::run::{Running, command, run, run_command};
use crate::security::SMALL;

/// Clears the screen, by ESC and by the one-character CSI, and reverses the text.
const STEERING: &str = "<\x1b[2J\u{9b}2J\u{202e}>";

/// A command whose three streams are one pseudo-terminal.
pub struct Terminal {
    process: Running,
    master: File,
    shown: Vec<u8>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let slave = || pty.slave.try_clone().unwrap();
        let process = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        Self { process: Running(process), master: pty.master.into(), shown: Vec::new() }
    }

    /// Types `keys` once `question` is the last thing shown.
    pub fn answer(&mut self, question: &str, keys: &str) {
        while !self.shown.ends_with(question.as_bytes()) {
            assert!(self.read(PATIENCE.as_millis() as u16), "{}", self.text());
        }
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for the exit, after which the echo has to be on. Lines end with LF in the result.
    pub fn finish(mut self) -> (ExitStatus, String) {
        // Another test's child may hold the other end open, so its closing is not waited for.
        let status = wait_for("the command to exit", || {
            self.read(0);
            self.process.0.try_wait().unwrap()
        });
        while self.read(0) {}
        assert!(tcgetattr(&self.master).unwrap().local_flags.contains(LocalFlags::ECHO));
        (status, self.text())
    }

    fn read(&mut self, wait_ms: u16) -> bool {
        let mut chunk = [0; 4096];
        let is_ready = poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], wait_ms);
        let count = if is_ready == Ok(1) { self.master.read(&mut chunk).unwrap_or(0) } else { 0 };
        self.shown.extend(&chunk[..count]);
        count > 0
    }

    fn text(&self) -> String {
        String::from_utf8(self.shown.clone()).unwrap().replace("\r\n", "\n")
    }
}

/// Asserts that the command ends with `status`, and shows [`STEERING`] only in a harmless form.
#[track_caller]
pub fn shows_it_escaped(command: Command, status: i32) {
    let (exit, shown) = Terminal::start(command).finish();
    assert_eq!(exit.code(), Some(status), "{shown}");
    assert!(shown.contains("2J") && !shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown:?}");
}

#[test]
fn messages_groups_and_errors_reach_a_terminal_escaped() {
    let broker = Broker::spawn(SMALL);
    let line = |line: &str| line.replace('%', STEERING);
    run(&broker, &line("produce t -k % -H %=%"), line("%\n")).succeeds();
    run(&broker, &line("consume t -e -g %"), "").ok();
    for (arguments, status) in [
        ("consume t -e -K :", 0),
        ("consume t -e -K : -g other", 0),
        ("consume t -e --json", 0),
        ("group list", 0),
        ("group list --json", 0),
        ("group describe %", 0),
        ("group reset % t --to earliest", 0),
        ("group delete %", 0),
        ("group describe %", 1),
        ("topic create %", 1),
        ("topic alter t -c %=%", 1),
        ("produce t %", 1),
        ("acl add ann --dry-run --consumer --group %", 0),
        ("acl add ann --dry-run --consumer --group % --json", 0),
        ("user delete %", 2),
        ("topic create t -p %", 2),
        ("%", 2),
    ] {
        shows_it_escaped(command(&broker, &line(arguments)), status);
    }
    for (arguments, status) in [("t -k %", 0), ("t -k % --json", 0), ("% -k k", 1)] {
        let mut find = keelmq();
        find.args(["find", "--http", &broker.http_address().to_string()]);
        find.args(line(arguments).split(' '));
        shows_it_escaped(find, status);
    }
}

#[test]
fn a_benchmarks_report_reaches_a_terminal_escaped() {
    let (broker, dir) = (Broker::spawn(SMALL), temp_dir());
    let line = format!("bench one-producer --messages 1 --json --label {STEERING}");
    let report = run(&broker, &line, "").ok();
    assert!(report.contains(r#""label": "<\u001b[2J\u009b2J\u202e>""#), "{report}");

    std::fs::write(dir.path().join("run.json"), report).unwrap();
    let mut compare = keelmq();
    compare.args(["bench", "--compare"]).arg(dir.path().join("run.json"));
    shows_it_escaped(compare, 0);
}

#[test]
fn the_version_and_completions_are_printed() {
    let output = |arguments: &[&str]| {
        let mut command = keelmq();
        command.args(arguments);
        run_command(command, "").ok()
    };
    assert_eq!(output(&["--version"]), format!("keelmq {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["zsh", "fish"] {
        assert!(output(&["completions", shell]).contains("topic-prefix"));
    }
    let mut bash = Command::new("bash");
    bash.arg("--norc");
    let typed = "COMP_WORDS=(keelmq acl add --pro) COMP_CWORD=3; _keelmq keelmq --pro add";
    let script = format!("{}\n{typed}; echo ${{COMPREPLY[@]}}", output(&["completions", "bash"]));
    assert_eq!(run_command(bash, script).ok(), "--producer\n");
}
