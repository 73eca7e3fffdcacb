//! The ports that the broker claims before it starts.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use nix::sys::socket::{Backlog, setsockopt, sockopt};

use super::ServerError;
use crate::io::lock::outwait_a_dead_process;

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
    outwait_a_dead_process(Duration::from_millis(200), bind, |error| {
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
