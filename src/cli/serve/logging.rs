//! Sends the broker's log to standard error, and its audit log to a file if one is named.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use super::settings::{LogFormat, Settings};
use crate::base::log_level::{self, Logger};
use crate::cli::Outcome;

pub fn start(settings: &Settings) -> Outcome {
    log_level::configure(settings.log_level);
    let file = settings.audit_log.clone().map(AuditFile::create).transpose()?;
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
            .with_writer(Arc::new(it))
            .json()
            .flatten_event(true)
            .with_filter(only(|it| it == Logger::Audit))
            .boxed()
    });
    tracing_subscriber::registry()
        .with(Vec::from_iter([lines.boxed()].into_iter().chain(audit)))
        .init();
    Ok(())
}

/// What [`start`] would refuse, as far as that shows without creating the file.
pub fn check(settings: &Settings) -> Outcome {
    let Some(path) = &settings.audit_log else { return Ok(()) };
    if path.is_dir() || !std::path::absolute(path)?.parent().is_some_and(|it| it.is_dir()) {
        return Err(format!("the audit log {path:?} is no file in a directory that exists").into());
    }
    Ok(())
}

/// It is opened for each line, so that it can be rotated by renaming. A line that it does not take goes to standard error.
struct AuditFile(PathBuf);

impl AuditFile {
    fn create(path: PathBuf) -> Result<Self, String> {
        let file = Self(path);
        file.open().map_err(|error| format!("cannot open the audit log {:?}: {error}", file.0))?;
        Ok(file)
    }

    fn open(&self) -> io::Result<File> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(&self.0)
    }
}

impl Write for &AuditFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = self.open().and_then(|mut it| it.write_all(line));
        written.or_else(|_| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
