//! Asks before a change that deletes messages. A script is never asked.

use std::io::{self, IsTerminal};

use super::Outcome;
use super::text::printable;

#[derive(Clone, Copy, clap::Args)]
pub struct Caution {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// At a terminal, do not ask before messages are deleted
    #[arg(short, long)]
    yes: bool,
}

impl Caution {
    pub fn would_ask(self) -> bool {
        !self.dry_run && !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// `loss` is a sentence.
    pub fn confirm(self, loss: &str) -> Outcome {
        if !self.would_ask() {
            return Ok(());
        }
        eprint!("{} Go on? [y/N] ", printable(loss.as_bytes()));
        match io::stdin().lines().next().transpose()?.map(|it| it.trim().to_lowercase()).as_deref()
        {
            Some("y" | "yes") => Ok(()),
            _ => Err("nothing was changed".into()),
        }
    }
}
