//! The broker of one run. Dropping the handle deletes the run's topic and groups, if it can.

use std::time::Duration;

use crate::client::{ClientError, Cluster, Connection, Security};
use crate::perf::spawn::OwnBroker;
use crate::perf::{Error, Target, host};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct BrokerHandle {
    /// The name of the run's topic, and the prefix of its groups' names.
    pub name: String,
    location: Location,
    security: Security,
}

enum Location {
    Own(Box<OwnBroker>),
    Outside { address: String, pid: Option<u32> },
}

impl BrokerHandle {
    pub fn open(target: &Target, security: &Security) -> Result<Self, Error> {
        let location = match target {
            Target::Own { spawn, dir, .. } => {
                Location::Own(OwnBroker::start(spawn, dir, TIMEOUT)?.into())
            }
            Target::Outside { address, pids, .. } => {
                let pid = pids.first().copied();
                if let Some(pid) = pid.filter(|&pid| host::cpu_time(pid).is_none()) {
                    return Err(Error::NoSuchProcess(pid));
                }
                // Here a failure leaves nothing to tidy, so a refused login is not tried again.
                Connection::connect(address, security, TIMEOUT)?;
                Location::Outside { address: address.clone(), pid }
            }
        };
        let name = match location {
            Location::Own(_) => "keelmq-bench".to_owned(),
            Location::Outside { .. } => format!("keelmq-bench-{:08x}", rand::random::<u32>()),
        };
        Ok(Self { name, location, security: security.clone() })
    }

    pub fn own(&self) -> Option<&OwnBroker> {
        if let Location::Own(broker) = &self.location { Some(broker) } else { None }
    }

    pub fn own_mut(&mut self) -> Option<&mut OwnBroker> {
        if let Location::Own(broker) = &mut self.location { Some(broker) } else { None }
    }

    pub fn pid(&self) -> Option<u32> {
        match &self.location {
            Location::Own(broker) => Some(broker.pid()),
            Location::Outside { pid, .. } => *pid,
        }
    }

    pub fn connection(&self) -> Result<Connection, ClientError> {
        Connection::connect(self.address(), &self.security, TIMEOUT)
    }

    pub fn cluster(&self) -> Result<Cluster, ClientError> {
        Cluster::connect(self.address(), &self.security, TIMEOUT)
    }

    fn address(&self) -> &str {
        match &self.location {
            Location::Own(broker) => &broker.address,
            Location::Outside { address, .. } => address,
        }
    }

    fn clean_up(&self) -> Result<(), ClientError> {
        let mut cluster = self.cluster()?;
        let deleted = cluster.delete_topic(&self.name);
        for it in cluster.groups()?.iter().filter(|it| it.group.starts_with(&self.name)) {
            // A group that still has members is removed when they time out, since its offsets were
            // deleted with the topic.
            let _ = cluster.delete_group(&it.group);
        }
        deleted
    }
}

impl Drop for BrokerHandle {
    fn drop(&mut self) {
        if let Location::Outside { .. } = self.location {
            // If the broker is gone or refuses, the run has failed with a better error.
            let _ = self.clean_up();
        }
    }
}
