//! Why a broker does not start, or does not stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::auth::tls::TlsError;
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
