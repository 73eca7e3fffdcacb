//! How a shard gets its connections to other nodes, which it does not make itself: that takes name lookups and
//! signatures.

use std::io;
use std::sync::mpsc::Receiver;

use crate::base::ids::NodeId;
use crate::format::cluster::HostPort;
use crate::format::peer::{Channel, Greeting, Hello};
use crate::io::{Socket, Tunnel};

pub struct Connection {
    pub socket: Socket,
    pub tunnel: Option<Box<Tunnel>>,
}

/// Asks for a connection on which the greeting has been sent. It is always answered, in bounded time.
pub struct Dial {
    pub address: HostPort,
    pub greeting: Greeting,
}

pub enum Arrival {
    Dialed(NodeId, Channel, io::Result<Connection>),
    /// A member's goes to the shard whose number is that of the sender's, modulo the shards. A join goes to the first.
    Accepted(Hello, Connection),
}

/// One shard's. Whoever sends it an arrival wakes it.
pub struct Transport {
    pub dial: Box<dyn Fn(Dial) + Send>,
    pub arrivals: Receiver<Arrival>,
}
