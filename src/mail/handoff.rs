//! A connection in transit: from a listener to its first shard, or from one shard to another.

use std::cell::Cell;

use crate::auth::Principal;
use crate::io::{Slice, Tunnel};

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub principal: Principal,
    /// Which of the broker's ports it came by.
    pub port: usize,
    /// Its last request was a fetch.
    pub is_polling: Cell<bool>,
}

impl Client {
    pub fn new(principal: Principal, port: usize) -> Self {
        Self { principal, port, is_polling: Cell::new(false) }
    }
}

/// A connection on its way to a shard.
pub struct IncomingConnection {
    pub client: Client,
    pub tunnel: Option<Box<Tunnel>>,
    /// What it has sent already, if anything.
    pub received: Option<Slice>,
}
