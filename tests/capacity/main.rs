//! `keelmq capacity`, run as a user runs it. No test expects any speed of the machine.

mod cluster;
#[path = "../common/mod.rs"]
pub mod common;
mod network;
mod node;
mod reports;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use common::keelmq;
use serde_json::Value;

/// Starts a test in a process group of its own, as a shell does.
fn start(mut command: Command, dir: &Path, flags: &str) -> Child {
    command.arg("capacity").arg(dir);
    spawn(command, flags)
}

/// Starts it in `dir`, with only `flags`.
fn start_in(dir: &Path, flags: &str) -> Child {
    let mut command = keelmq();
    command.current_dir(dir).arg("capacity");
    spawn(command, flags)
}

fn spawn(mut command: Command, flags: &str) -> Child {
    command.args(flags.split(' ')).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit status, standard output and standard error.
fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// The JSON of a command that has to succeed.
fn json_of(child: Child) -> Value {
    let (status, stdout, stderr) = finish(child);
    assert_eq!(status, 0, "{stderr}{stdout}");
    serde_json::from_str(&stdout).unwrap()
}

fn list(json: &Value) -> &[Value] {
    json.as_array().unwrap_or_else(|| panic!("{json} is no list"))
}

fn has_warning(report: &Value, code: &str) -> bool {
    list(&report["warnings"]).iter().any(|warning| warning["code"] == code)
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
