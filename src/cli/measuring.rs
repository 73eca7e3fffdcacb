//! What `bench`, `bench-clients` and `capacity` share: a run's broker, its CPUs and its outputs.

use std::path::Path;
use std::time::Duration;

use super::endpoint::{BROKER_VARIABLE, Endpoint};
use super::security::SecurityArgs;
use super::{Outcome, text, wrong_usage};
use crate::base::json::is_control_or_bidi;
use crate::base::units::parse_duration;
use crate::client::Security;
use crate::trace::FLOOR;

/// For a run on `broker`, or on one of its own, which takes no option but `--tls`, if it `has_tls`.
pub fn security_for(
    broker: Option<&Endpoint>,
    options: &SecurityArgs,
    has_tls: bool,
) -> Result<Security, String> {
    if let Some(broker) = broker {
        return options.resolve(broker);
    }
    if options.has_flags(has_tls) {
        wrong_usage("the options for TLS and SASL need --broker");
    }
    // A forgotten variable must not send a flood to a broker that is in use.
    if std::env::var_os(BROKER_VARIABLE).is_some_and(|value| !value.is_empty()) {
        text::warn(&format!("starting a broker; to load ${BROKER_VARIABLE}, give it as --broker"));
    }
    Ok(Security::NONE)
}

/// The CPUs of a broker that a run starts, unless it is told otherwise.
pub fn first_half(allowed: &[usize]) -> &[usize] {
    &allowed[..allowed.len().div_ceil(2)]
}

/// The allowed CPUs that are not `taken`, or all of them if that leaves none.
pub fn others(allowed: &[usize], taken: &[usize]) -> Vec<usize> {
    let free: Vec<usize> = allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
    if free.is_empty() { allowed.to_vec() } else { free }
}

/// The recorder keeps nothing that is shorter than its floor, so it could not explain that.
pub fn parse_threshold(text: &str) -> Result<Duration, String> {
    let threshold =
        Some(parse_duration(text)?).filter(|it| (FLOOR..=Duration::from_secs(3600)).contains(it));
    threshold.ok_or_else(|| format!("expected {FLOOR:?} to 1h"))
}

/// Finds a wrong path before the run and not after it.
pub fn check_writable(path: &Path) -> Outcome {
    let outcome = match path.exists() {
        true => std::fs::File::options().append(true).open(path).map(drop),
        false => std::fs::File::create_new(path).and_then(|_| std::fs::remove_file(path)),
    };
    outcome.map_err(|error| cannot_write(path, error))
}

pub fn save(path: &Path, page: &str) -> Outcome {
    std::fs::write(path, page).map_err(|error| cannot_write(path, error))
}

fn cannot_write(path: &Path, error: std::io::Error) -> Box<dyn std::error::Error> {
    format!("cannot write {path:?}: {error}").into()
}

/// Prints a table or JSON. In JSON, whatever steers a terminal is in a string, and is escaped as there.
pub fn print(report: &str) -> Outcome {
    text::report(|out| {
        report.chars().try_for_each(|character| match character {
            _ if character == '\n' || !is_control_or_bidi(character) => write!(out, "{character}"),
            _ => write!(out, "\\u{:04x}", u32::from(character)),
        })
    })
}
