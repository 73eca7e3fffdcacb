//! Which nodes of a cluster are up, by the cluster's own account.

use std::collections::BTreeSet;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kafka_protocol::messages::DescribeClusterRequest;

use super::Error;
use super::context::TIMEOUT;
use crate::client::{ClientError, Cluster, Connection, Security};
use crate::kafka::wire::health;
use crate::perf::check_interrupt;

pub const POLL: Duration = Duration::from_millis(200);
/// Short, because a node that has gone silent costs this much before the next is asked.
const PATIENCE: Duration = Duration::from_secs(10);
/// The first version of DescribeCluster that also names the nodes that are down.
const FENCED_VERSION: i16 = 2;

#[derive(Clone, Debug)]
pub struct Members {
    pub up: Vec<i32>,
    pub down: Vec<i32>,
    /// That of a node that is up.
    pub address: String,
    /// This machine's end of a connection to it.
    pub local_ip: Option<IpAddr>,
    /// Any of them.
    pub is_on_this_machine: bool,
    pub is_keelmq: bool,
}

impl Members {
    /// How they differ from those of `before`, in words.
    pub fn change_from(&self, before: &Self) -> Option<String> {
        let lost = before.up.iter().find(|node| !self.up.contains(node));
        let gained = self.up.iter().find(|node| !before.up.contains(node));
        (lost.map(|node| format!("node {node} went down")))
            .or_else(|| gained.map(|node| format!("node {node} came up")))
    }
}

pub struct Survey {
    cluster: Cluster,
    address: String,
    security: Security,
    /// Every node that has been named, since an older Kafka forgets one that is down.
    known: BTreeSet<i32>,
}

impl Survey {
    pub fn connect(address: &str, security: &Security) -> Result<Self, Error> {
        let cluster = Cluster::connect(address, security, PATIENCE)?;
        Ok(Self { cluster, address: address.into(), security: security.clone(), known: [].into() })
    }

    /// The members, once every node that clients are sent to is up. A node that has just failed is
    /// still listed for some seconds.
    pub fn members(&mut self, interrupt: &AtomicBool) -> Result<Members, Error> {
        let since = Instant::now();
        loop {
            check_interrupt(interrupt)?;
            match self.look() {
                Ok(Some(members)) => return Ok(members),
                Err(error) if error.is_rejection() || self.known.len() < 2 => {
                    return Err(error.into());
                }
                _ if since.elapsed() < TIMEOUT => std::thread::sleep(POLL),
                Ok(None) => return Err(Error::NoQuorum),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn look(&mut self) -> Result<Option<Members>, ClientError> {
        let up = self.cluster.listed_brokers()?;
        let (address, mut connection) = self.reach(&up)?;
        self.known.extend(&up);
        if connection.version::<DescribeClusterRequest>().is_ok_and(|it| it >= FENCED_VERSION) {
            let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
            for broker in connection.call(&request)?.brokers {
                self.known.insert(broker.broker_id.0);
                if broker.is_fenced && up.contains(&broker.broker_id.0) {
                    return Ok(None);
                }
            }
        }
        let down = self.known.iter().copied().filter(|node| !up.contains(node)).collect();
        let is_keelmq = connection.serves(health::KEY);
        let local_ip = connection.into_stream().socket.local_addr().ok().map(|it| it.ip());
        let addresses = up.iter().filter_map(|&node| self.cluster.address(node)).chain([&*address]);
        // Only an address of this machine can be bound.
        let is_on_this_machine = addresses
            .flat_map(str::to_socket_addrs)
            .flatten()
            .any(|it| UdpSocket::bind((it.ip(), 0)).is_ok());
        Ok(Some(Members { up, down, address, local_ip, is_on_this_machine, is_keelmq }))
    }

    /// The address that the user gave may be that of the node which is down.
    fn reach(&self, up: &[i32]) -> Result<(String, Connection), ClientError> {
        let connect = |address: &str| {
            Connection::connect(address, &self.security, PATIENCE).map(|it| (address.into(), it))
        };
        let addresses = up.iter().filter_map(|&node| self.cluster.address(node));
        let mut addresses = addresses.filter(|_| up.len() > 1);
        addresses.find_map(|it| connect(it).ok()).map_or_else(|| connect(&self.address), Ok)
    }
}
