//! What the arguments of all commands share: environment variables, and the exit for wrong usage.

use std::io::{self, Write};

use clap::error::ErrorKind;

use super::text;

/// For clap's `env`. A variable that is empty counts as not set.
pub fn variable(name: &'static str) -> Option<&'static str> {
    std::env::var_os(name).is_none_or(|value| !value.is_empty()).then_some(name)
}

/// Exits with status 2.
pub fn wrong_usage(problem: &str) -> ! {
    let problem = text::printable(problem.as_bytes());
    clap::Error::raw(ErrorKind::ArgumentConflict, problem + "\n").exit()
}

/// Prints the help, or what clap objects to. clap quotes an argument or a variable as it is, so
/// its colours are given up for escapes.
pub fn exit(error: clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    for line in error.render().to_string().split_terminator('\n') {
        let _ = writeln!(io::stderr(), "{}", text::printable(line.as_bytes()));
    }
    std::process::exit(error.exit_code())
}
