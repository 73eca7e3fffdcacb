//! Sends the broker's log to standard error, and its audit log to a file if one is named.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;

use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use super::settings::{LogFormat, Settings};
use crate::base::log_level::Logger;
use crate::cli::Outcome;

pub fn start(settings: &Settings) -> Outcome {
    Logger::Root.set(Some(settings.log_level));
    let open = |path| {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        file.map_err(|error| format!("cannot open the audit log {path:?}: {error}"))
    };
    let file = settings.audit_log.as_ref().map(open).transpose()?;
    let only = |takes: fn(Logger) -> bool| {
        dynamic_filter_fn(move |line, _| {
            Logger::of_target(line.target()).is_some_and(|it| takes(it) && it.shows(*line.level()))
        })
    };
    let plain = || tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let lines = plain().with_writer(std::io::stderr);
    let lines = match settings.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let lines =
        lines.with_filter(only(if file.is_some() { |it| it != Logger::Audit } else { |_| true }));
    let audit = file.map(|it| {
        plain()
            .with_writer(it)
            .json()
            .flatten_event(true)
            .with_filter(only(|it| it == Logger::Audit))
            .boxed()
    });
    tracing_subscriber::registry().with(lines.and_then(audit)).init();
    Ok(())
}
