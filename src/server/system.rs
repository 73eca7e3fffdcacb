//! What the broker claims from the system before it starts: its directory and its ports.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::sys::socket::{Backlog, setsockopt, sockopt};

use super::ServerError;
use crate::base::units::MIB;
use crate::io::DiskError;

/// Creates the data directory if need be, and locks it for as long as the result is open.
pub fn lock_directory(path: &Path) -> Result<File, ServerError> {
    let directory =
        create_directory(path).map_err(|cause| DiskError::new("create", path, cause))?;
    match outwait_a_dead_broker(
        Duration::from_secs(2),
        || directory.try_lock(),
        |error| matches!(error, TryLockError::WouldBlock),
    ) {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(ServerError::Locked(path.into())),
        Err(TryLockError::Error(cause)) => Err(DiskError::new("lock", path, cause).into()),
    }
}

fn create_directory(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    File::open(path)
}

/// A twentieth of the file system that holds `directory`, up to a gibibyte.
pub fn default_reserve_bytes(directory: &File) -> u64 {
    let size = nix::sys::statvfs::fstatvfs(directory).map(|it| it.blocks() * it.fragment_size());
    (size.unwrap_or(u64::MAX) / 20 / MIB as u64).clamp(1, 1024) * MIB as u64
}

/// Returns the listener and the address that it got. `flag` is the one that chooses `address`.
pub fn listen(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr), ServerError> {
    let bind = || -> io::Result<_> {
        let listener = TcpListener::bind(address)?;
        // Accepted sockets inherit both options.
        setsockopt(&listener, sockopt::TcpNoDelay, &true)?;
        setsockopt(&listener, sockopt::KeepAlive, &true)?;
        nix::sys::socket::listen(&listener, Backlog::MAXALLOWABLE)?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    };
    outwait_a_dead_broker(Duration::from_millis(200), bind, |error| {
        error.kind() == ErrorKind::AddrInUse
    })
    .map_err(|cause| ServerError::Listen { address, flag, cause })
}

/// A second broker on a machine should start without a flag for a face that it may not need.
pub fn listen_for_http(
    address: SocketAddr,
    is_required: bool,
) -> Result<Option<(TcpListener, SocketAddr)>, ServerError> {
    match listen(address, "--http") {
        Err(error) if !is_required => {
            tracing::warn!(
                "running without HTTP, so `keelmq find` cannot reach this broker: {error}"
            );
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

/// The kernel winds up a killed broker's rings after the process has gone, and they hold its files.
fn outwait_a_dead_broker<T, E>(
    patience: Duration,
    attempt: impl Fn() -> Result<T, E>,
    is_taken: impl Fn(&E) -> bool,
) -> Result<T, E> {
    const PAUSE: Duration = Duration::from_millis(5);
    for _ in 0..patience.as_millis() / PAUSE.as_millis() {
        match attempt() {
            Err(error) if is_taken(&error) => thread::sleep(PAUSE),
            result => return result,
        }
    }
    attempt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_http_port_is_an_error_only_if_it_was_asked_for() {
        let (_occupant, taken) = listen(([127, 0, 0, 1], 0).into(), "--http").unwrap();
        assert!(listen_for_http(taken, false).unwrap().is_none());
        assert!(listen_for_http(taken, true).unwrap_err().to_string().contains("--http"));
    }
}
