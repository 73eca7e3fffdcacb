//! A flag for each of a workload's [`SETTINGS`].

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::perf::report::printable;
use crate::perf::{SETTINGS, TLS, TOPIC_CONFIG, Workload};

/// The values given for each setting.
pub struct Overrides(Vec<Vec<String>>);

impl Overrides {
    pub fn apply(&self, workload: &mut Workload) -> Result<(), String> {
        let original = workload.clone();
        for (setting, values) in SETTINGS.iter().zip(&self.0) {
            values.iter().try_for_each(|value| (setting.apply)(workload, value))?;
        }
        // The description may name figures that no longer hold.
        let Workload { warmup, duration, broker_memory_bytes, broker_shards, .. } = *workload;
        if *workload
            != (Workload { warmup, duration, broker_memory_bytes, broker_shards, ..original })
        {
            workload.description.clear();
        }
        Ok(())
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().filter(|setting| setting.name != TLS).map(|setting| {
            let check = |text: &str| match (setting.apply)(&mut Workload::default(), text) {
                Ok(()) => Ok(text.to_owned()),
                Err(problem) => Err(printable(&problem)),
            };
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .value_name(setting.value_name)
                .help(setting.help)
                .help_heading("Overrides of the workload")
                .conflicts_with("compare")
                .allow_negative_numbers(true)
                .value_parser(check);
            match setting.name {
                TOPIC_CONFIG => flag.action(ArgAction::Append),
                "broker-memory" | "broker-shards" => {
                    flag.conflicts_with("broker").help_heading("Broker")
                }
                "compressible" | "idempotent" | "restart" => {
                    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
                }
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |name| match name {
            // The flag's environment variable is meant for the user's real broker.
            TLS if matches.value_source(TLS) == Some(ValueSource::CommandLine) => {
                vec!["true".into()]
            }
            TLS => Vec::new(),
            _ => matches.get_many(name).into_iter().flatten().cloned().collect(),
        };
        Ok(Self(SETTINGS.iter().map(|setting| values(setting.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
}
