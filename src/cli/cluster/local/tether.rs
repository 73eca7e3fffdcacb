//! Ties a child's life to its parent's, so that not even `kill -9` of the parent leaves it behind.
//!
//! Only the child can ask the kernel for that. So it starts as a hidden command, which asks and then
//! executes the real one under the same process id.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::cli::Outcome;

/// The hidden command's name.
pub const TETHER: &str = "local-child";

#[derive(clap::Args)]
pub struct Tether {
    parent: u32,
    #[arg(last = true, required = true)]
    arguments: Vec<OsString>,
}

impl Tether {
    /// A keelmq that takes further arguments, and is killed when the thread that spawns it ends.
    pub fn command() -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["cluster", TETHER, &std::process::id().to_string(), "--"]);
        Ok(command)
    }

    pub fn run(self) -> Outcome {
        // A stopped process would not act on any other signal.
        set_pdeathsig(Signal::SIGKILL)?;
        if parent_id() != self.parent {
            return Err("`keelmq cluster local` has ended".into());
        }
        Err(Command::new(std::env::current_exe()?).args(self.arguments).exec().into())
    }
}
