//! The broker of one run. Dropping it takes away all that the run has made there, if it can.

use std::time::Duration;

use crate::client::{ClientError, Cluster, Connection, Security};
use crate::perf::spawn::OwnBroker;
use crate::perf::{Error, Target, host};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Venue {
    /// That of the run's topic, and the start of its groups' names.
    pub name: String,
    place: Place,
    security: Security,
}

enum Place {
    Own(Box<OwnBroker>),
    Outside { address: String, pid: Option<u32> },
}

impl Venue {
    pub fn open(target: &Target, security: &Security) -> Result<Self, Error> {
        let place = match target {
            Target::Own { spawn, dir } => Place::Own(OwnBroker::start(spawn, dir, TIMEOUT)?.into()),
            Target::Outside { pid: Some(pid), .. } if host::cpu_time(*pid).is_none() => {
                return Err(Error::NoSuchProcess(*pid));
            }
            Target::Outside { address, pid, .. } => {
                // Here a failure leaves nothing to tidy, so a refused login is not tried again.
                Connection::connect(address, security, TIMEOUT)?;
                Place::Outside { address: address.clone(), pid: *pid }
            }
        };
        let name = match place {
            Place::Own(_) => "keelmq-bench".to_owned(),
            Place::Outside { .. } => format!("keelmq-bench-{:08x}", rand::random::<u32>()),
        };
        Ok(Self { name, place, security: security.clone() })
    }

    pub fn own(&self) -> Option<&OwnBroker> {
        if let Place::Own(broker) = &self.place { Some(broker) } else { None }
    }

    pub fn own_mut(&mut self) -> Option<&mut OwnBroker> {
        if let Place::Own(broker) = &mut self.place { Some(broker) } else { None }
    }

    pub fn pid(&self) -> Option<u32> {
        match &self.place {
            Place::Own(broker) => Some(broker.pid()),
            Place::Outside { pid, .. } => *pid,
        }
    }

    pub fn connection(&self) -> Result<Connection, ClientError> {
        Connection::connect(self.address(), &self.security, TIMEOUT)
    }

    pub fn cluster(&self) -> Result<Cluster, ClientError> {
        Cluster::connect(self.address(), &self.security, TIMEOUT)
    }

    fn address(&self) -> &str {
        match &self.place {
            Place::Own(broker) => &broker.address,
            Place::Outside { address, .. } => address,
        }
    }

    fn tidy(&self) -> Result<(), ClientError> {
        let mut cluster = self.cluster()?;
        let deleted = cluster.delete_topic(&self.name);
        for it in cluster.groups()?.iter().filter(|it| it.group.starts_with(&self.name)) {
            // One that has members still goes when they time out, since its offsets went with the topic.
            let _ = cluster.delete_group(&it.group);
        }
        deleted
    }
}

impl Drop for Venue {
    fn drop(&mut self) {
        if let Place::Outside { .. } = self.place {
            // If the broker is gone or refuses, the run has failed with a better error.
            let _ = self.tidy();
        }
    }
}
