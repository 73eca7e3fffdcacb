//! The ports that the broker claims before it starts, and who receives the clients of each.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use nix::sys::socket::{Backlog, setsockopt, sockopt};

use super::security::Security;
use super::{Config, Scheme, ServerError};
use crate::auth::Verifier;
use crate::io::Socket;
use crate::io::lock::retry_while_held;
use crate::kafka::KafkaSasl;
use crate::net::Ports;
use crate::net::handshake::{self, SecurePort};
use crate::quota::Registry;

type AcceptHandshakes = Box<dyn FnOnce(Arc<Registry>)>;

/// The Kafka ports, in the order of the listeners.
pub struct BoundPorts {
    ports: Vec<(TcpListener, SocketAddr, Scheme)>,
    pub advertised: Vec<(String, u16)>,
    pub bound: Vec<SocketAddr>,
    accept_handshakes: Option<AcceptHandshakes>,
}

impl BoundPorts {
    pub fn new(config: &Config) -> Result<Self, ServerError> {
        let mut bound_ports = Self {
            ports: Vec::new(),
            advertised: Vec::new(),
            bound: Vec::new(),
            accept_handshakes: None,
        };
        for listener in &config.listeners {
            let (socket, bound) = listen(listener.address, "--listen")?;
            bound_ports.advertised.push(listener.advertised(bound)?);
            bound_ports.bound.push(bound);
            bound_ports.ports.push((socket, bound, listener.scheme));
        }
        Ok(bound_ports)
    }

    /// Gives the plain ports to the first shard, which `waker` wakes, and the others to a handshake
    /// acceptor. This
    /// has to outlive the shard.
    pub fn assign(
        &mut self,
        security: &Security,
        waker: Waker,
    ) -> io::Result<(Ports, Option<Verifier>)> {
        let (mut plain, mut secure) = (Vec::new(), Vec::new());
        for (port, (listener, _, scheme)) in self.ports.iter().enumerate() {
            if scheme.is_plain() {
                plain.push((port, Socket::of_listener(listener)));
            } else {
                let tls = security.acceptor.clone().zip(scheme.tls);
                secure.push((
                    listener.try_clone()?,
                    SecurePort { number: port, tls, has_sasl: scheme.has_sasl },
                ));
            }
        }
        let start_verifier = || Verifier::start(security.policy.clone(), waker.clone());
        let (verifier, inquiries) = (!secure.is_empty()).then(start_verifier).transpose()?.unzip();
        let (ports, handoff) = Ports::new(plain, security.policy.clone(), inquiries, waker);
        if let Some(verifier) = &verifier {
            self.accept_handshakes =
                Some(Box::new(handshake::start::<KafkaSasl>(secure, verifier.clone(), handoff)?));
        }
        Ok((ports, verifier))
    }

    /// For when the shards run.
    pub fn open(&mut self, registry: &Arc<Registry>) {
        self.accept_handshakes.take().into_iter().for_each(|open| open(Arc::clone(registry)));
        for (_, address, scheme) in &self.ports {
            match scheme.is_plain() {
                true => tracing::info!("listening on {address}"),
                false => tracing::info!("listening on {address} ({scheme})"),
            }
        }
    }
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
    retry_while_held(Duration::from_millis(200), bind, |error| error.kind() == ErrorKind::AddrInUse)
        .map_err(|cause| ServerError::Listen { address, flag, cause })
}

/// A second broker on a machine should start without a flag for a port that it may not need.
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
