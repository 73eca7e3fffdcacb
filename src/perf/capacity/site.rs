//! The brokers that one search loads: some that the test starts, or a cluster that is running.
//!
//! Only a node that the test has started is ever stopped.

use std::time::{Duration, Instant};

use super::context::TIMEOUT;
use super::layout::Layout;
use super::members::{Members, POLL, Survey};
use super::report::Cpus;
use super::settings::Subject;
use super::{Error, Progress, Test};
use crate::client::Security;
use crate::perf::own_cluster::OwnCluster;
use crate::perf::spawn::OwnBroker;
use crate::perf::topics::Topics;
use crate::perf::{self, Spawn, check_interrupt, host};

pub struct Site<'a> {
    test: &'a Test<'a>,
    own: Option<OwnCluster>,
    survey: Survey,
    pub members: Members,
    pub security: Security,
    pub shards: usize,
}

impl<'a> Site<'a> {
    pub fn open(test: &'a Test, shards: usize) -> Result<Self, Error> {
        check_interrupt(test.interrupt)?;
        let (mut own, address, security) = match &test.settings.subject {
            Subject::Running { address, security, .. } => (None, address.clone(), security.clone()),
            Subject::Own { program, nodes, .. } => {
                let cpus = test.settings.cpus[..shards].to_vec();
                let spawn = Spawn { program: program.clone(), cpus, ..Spawn::default() };
                let dir = test.scratch.expect("a test of its own brokers has a directory").path();
                let cluster = OwnCluster::start(&spawn, *nodes, dir, TIMEOUT, test.interrupt)?;
                let address = cluster.first().address.clone();
                (Some(cluster), address, Security::NONE)
            }
        };
        let own_nodes = own.as_ref().map_or(0, |own| own.nodes().len());
        let look = || {
            if own_nodes > 1 {
                Topics::connect(&address, &security, TIMEOUT)?
                    .await_nodes(own_nodes, test.interrupt)?;
            }
            let mut survey = Survey::connect(&address, &security)?;
            Ok((survey.members(test.interrupt)?, survey))
        };
        let (members, survey) = look().map_err(|error| explain(&mut own, error))?;
        Ok(Self { test, own, survey, members, security, shards })
    }

    pub fn layout(&self) -> Layout {
        Layout {
            nodes: self.members.up.len().max(1) as u32,
            shards: self.shards as u32,
            replicas: self.test.replicas,
            is_own: self.own.is_some(),
        }
    }

    /// The processes of the nodes that are up. Empty if they are not on this machine.
    pub fn pids(&self) -> Vec<u32> {
        match &self.test.settings.subject {
            Subject::Running { pids, .. } => {
                pids.iter().copied().filter(|&pid| host::peak_rss_bytes(pid).is_some()).collect()
            }
            Subject::Own { .. } => {
                self.own.iter().flat_map(OwnCluster::nodes).map(OwnBroker::pid).collect()
            }
        }
    }

    pub fn cpus(&self) -> Cpus {
        let allowed = &self.test.settings.cpus;
        let brokers = match self.own {
            Some(_) => allowed[..self.shards].to_vec(),
            None => host::cpus_of(&self.pids()),
        };
        self.layout().divide(&self.test.settings.goal, allowed, brokers)
    }

    pub fn is_cluster(&self) -> bool {
        self.members.up.len() > 1
    }

    /// Fails if the nodes are not those that the search began with. The others carry on without a
    /// follower, so no request shows that it has died.
    pub fn check_members(&mut self) -> Result<(), Error> {
        if let Some(exit) = self.own.as_mut().and_then(OwnCluster::exit) {
            return Err(exit.into());
        }
        if !self.is_cluster() {
            return Ok(());
        }
        let change = self.survey.members(self.test.interrupt)?.change_from(&self.members);
        change.map_or(Ok(()), |change| Err(Error::MembersChanged(change)))
    }

    /// Returns once a node is down. That of a running cluster has to be stopped within `wait`.
    pub fn lose_node(&mut self, wait: Duration) -> Result<(), Error> {
        if !self.members.down.is_empty() {
            return Ok(());
        }
        match &mut self.own {
            Some(own) => own.kill_last(),
            None => (self.test.progress)(Progress::AskingForStop { wait }),
        }
        (self.test.progress)(Progress::AwaitingLoss);
        let since = Instant::now();
        while self.members.down.is_empty() {
            if since.elapsed() > wait {
                return Err(Error::NoNodeStopped(wait));
            }
            std::thread::sleep(POLL);
            self.members = self.survey.members(self.test.interrupt)?;
        }
        Ok(())
    }

    /// The last words of a broker of the test's own, if one has exited; otherwise `error`.
    pub fn explain(&mut self, error: Error) -> Error {
        explain(&mut self.own, error)
    }
}

fn explain(own: &mut Option<OwnCluster>, error: Error) -> Error {
    match (own, error) {
        (Some(own), Error::Load(error)) if !matches!(error, perf::Error::Interrupted) => {
            own.explain(error).into()
        }
        (_, error) => error,
    }
}
