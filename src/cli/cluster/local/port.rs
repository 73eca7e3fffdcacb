//! Loopback ports that stay a node's own while the node is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrIn, bind, getsockname, setsockopt, socket, sockopt,
};

/// A socket that is bound and does not listen. The node can listen beside it, but the kernel gives
/// the port to no program that asks for any free one.
pub struct Port {
    pub number: u16,
    _holder: OwnedFd,
}

impl Port {
    /// 0 takes any free port.
    pub fn reserve(number: u16) -> Result<Self, String> {
        Self::bind(number).map_err(|errno| cannot_use(number, errno))
    }

    /// The lowest `count` free ports from `first` on.
    pub fn reserve_free(first: u16, count: usize) -> Result<Vec<Self>, String> {
        let reserve = |number| match Self::bind(number) {
            Err(Errno::EADDRINUSE) if number < u16::MAX => None,
            bound => Some(bound.map_err(|errno| cannot_use(number, errno))),
        };
        (first..=u16::MAX).filter_map(reserve).take(count).collect()
    }

    pub fn address(&self) -> String {
        SocketAddr::from((Ipv4Addr::LOCALHOST, self.number)).to_string()
    }

    fn bind(number: u16) -> nix::Result<Self> {
        let holder = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        setsockopt(&holder, sockopt::ReuseAddr, &true)?;
        bind(holder.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, number))?;
        let number = getsockname::<SockaddrIn>(holder.as_raw_fd())?.port();
        Ok(Self { number, _holder: holder })
    }
}

fn cannot_use(number: u16, errno: Errno) -> String {
    format!("cannot use port {number}: {}", io::Error::from(errno))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reserved_port_can_be_listened_on_and_is_then_passed_over() {
        let port = Port::reserve(0).unwrap();
        let _node = TcpListener::bind(port.address()).unwrap();
        assert!(Port::reserve(port.number).is_err());
        let free = Port::reserve_free(port.number, 2).unwrap();
        assert!(port.number < free[0].number && free[0].number < free[1].number);
    }
}
