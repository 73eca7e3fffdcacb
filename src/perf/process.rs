//! The generator's own process: its interrupt flag, its open files and its CPUs.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Error, host};

/// Descriptors that the process needs beside one for each connection and four for each CPU.
const SPARE_FILES: u64 = 64;

pub fn check_interrupt(interrupt: &AtomicBool) -> Result<(), Error> {
    if interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Makes room for `count` descriptors, and the spare ones.
pub fn allow_open_files(count: u64) -> Result<(), Error> {
    let needed = count + SPARE_FILES;
    match host::raise_open_file_limit() {
        Some(limit) if limit < needed => Err(Error::OpenFiles { needed, limit }),
        _ => Ok(()),
    }
}

pub fn pin(cpus: &[usize]) -> Result<(), Error> {
    crate::base::cpus::pin_thread(cpus).map_err(|source| Error::Pin { cpus: cpus.into(), source })
}
