//! `keelmq serve`: runs the broker in the foreground, logging to standard error.

#[cfg(test)]
mod reference;
mod settings;
mod sources;

use clap::{ArgMatches, Command, FromArgMatches};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::settings::{LogFormat, Settings};
use super::Outcome;
use crate::server;

/// The command line alone, which is one source of the [`Settings`].
pub struct Args(ArgMatches);

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        sources::augment(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        sources::augment(command)
    }
}

pub fn run(Args(flags): Args) -> Outcome {
    let settings: Settings = sources::merge(&flags, |name| std::env::var_os(name))?;
    let format = settings.log_format;
    start_logging(format);
    match settings.into_config().and_then(|config| server::serve(&config)) {
        Err(error) if format == LogFormat::Json => {
            tracing::error!("{error}");
            std::process::exit(1)
        }
        outcome => Ok(outcome?),
    }
}

fn start_logging(format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries would log each retry, and the broker already logs the outcome.
    let own = Targets::new().with_target("keelmq", tracing::Level::INFO);
    tracing_subscriber::registry().with(lines).with(own).init();
}
