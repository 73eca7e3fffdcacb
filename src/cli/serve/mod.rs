//! `keelmq serve`: runs the broker in the foreground, logging to standard error.

mod kafka_names;
mod logging;
#[cfg(test)]
mod reference;
mod settings;
mod sources;

use clap::{ArgMatches, Command, FromArgMatches};

pub use self::kafka_names::pointer;
use self::settings::{LogFormat, Settings};
pub use self::sources::variables;
use super::Outcome;
use super::text::{report, warn};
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
    if settings.check {
        logging::check(&settings)?;
        settings.warning().iter().for_each(|it| warn(it));
        server::check(&settings.into_config()?)?;
        return report(|out| writeln!(out, "The settings are valid."));
    }
    let format = settings.log_format;
    logging::start(&settings)?;
    settings.warning().iter().for_each(|it| tracing::warn!("{it}"));
    match settings.into_config().and_then(|config| server::serve(&config)) {
        Err(error) if format == LogFormat::Json => {
            tracing::error!("{error}");
            std::process::exit(1)
        }
        outcome => Ok(outcome?),
    }
}
