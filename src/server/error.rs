//! Why a broker does not start, or does not stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::auth::tls::TlsError;
use crate::base::units::MIB;
use crate::io::DiskError;
use crate::shard::ThreadsError;
use crate::storage::recovery::RecoveryError;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{0}")]
    Config(String),
    #[error("{0:?} is in use by another broker; stop that one, or choose another --data-dir")]
    Locked(PathBuf),
    #[error(
        "cannot listen on {address}: {cause}; stop what uses that port, or choose another {flag}"
    )]
    Listen { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Threads(#[from] ThreadsError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
}

impl ServerError {
    /// Words a lack of memory in terms of `--memory`, of which the process itself takes `process_bytes`.
    pub(super) fn of_start(error: RecoveryError, process_bytes: usize) -> Self {
        let RecoveryError::TooLittleMemory { topics, needed_bytes } = error else {
            return error.into();
        };
        Self::Config(format!(
            "--memory is too little for the {topics} topics that are stored; nothing was changed, so start with --memory {}MiB",
            (process_bytes + needed_bytes).div_ceil(MIB)
        ))
    }
}
