//! Who leads a run's partitions: waits until that has settled, and afterwards tells if it has held.
//!
//! The generator's connections are tied to the leaders that it began with. It does not follow a new
//! leader, because figures that span an election describe neither a healthy cluster nor a failover.
//! So a change ends the run, with an error that names it and has a report of the time before. A lone broker is spared these requests.
//!
//! The load begins once all replicas are in sync. Each connection goes to one leader, so there must
//! be at least as many connections as leading nodes.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::generator::Tally;
use super::{Error, Report, check_interrupt};
use crate::client::{ClientError, Cluster, Position, Replicas, Topic};

/// How often to ask whether the cluster has settled. Leaders have to hold for this long.
const POLL: Duration = Duration::from_millis(100);

pub struct Leaders {
    timeout: Duration,
    /// The brokers that were listed when the last topics were created.
    nodes: Vec<i32>,
    /// The run's topics, as they were when their load began.
    topics: Vec<Topic>,
}

/// How the run's partitions differ now from when their load began.
#[derive(Default)]
struct Survey {
    /// The first change of leader, in words.
    change: Option<String>,
    /// The partitions that have a replica out of sync.
    under_replicated: usize,
}

impl Leaders {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, nodes: Vec::new(), topics: Vec::new() }
    }

    pub fn nodes(&self) -> &[i32] {
        &self.nodes
    }

    fn is_cluster(&self) -> bool {
        self.nodes.len() > 1
    }

    pub fn await_nodes(
        &self,
        cluster: &mut Cluster,
        count: usize,
        interrupt: &AtomicBool,
    ) -> Result<(), Error> {
        let since = Instant::now();
        while cluster.running_brokers()? < count {
            self.pause(since, "every node to join the cluster", interrupt)?;
        }
        Ok(())
    }

    /// Waits until each partition of some new topics is served by its leader. In a cluster, every
    /// replica on a listed node also has to be in sync, and the leaders have to stop moving.
    pub fn await_topics(
        &mut self,
        cluster: &mut Cluster,
        topics: &mut [Topic],
        interrupt: &AtomicBool,
    ) -> Result<(), Error> {
        self.nodes = cluster.listed_brokers()?;
        for topic in topics.iter_mut() {
            check_interrupt(interrupt)?;
            end_offsets(cluster, topic)?;
        }
        let (since, mut is_settled) = (Instant::now(), !self.is_cluster());
        while !is_settled {
            self.pause(since, "steady leaders, with every replica in sync", interrupt)?;
            is_settled = true;
            for topic in topics.iter_mut() {
                check_interrupt(interrupt)?;
                let before = topic.clone();
                cluster.refresh(topic)?;
                end_offsets(cluster, topic)?;
                let is_in_sync = |it: &Replicas| lagging(it).all(|it| !self.nodes.contains(it));
                is_settled &=
                    first_change(&before, topic).is_none() && topic.replicas.iter().all(is_in_sync);
            }
        }
        self.topics.extend_from_slice(topics);
        Ok(())
    }

    fn pause(
        &self,
        since: Instant,
        what: &'static str,
        interrupt: &AtomicBool,
    ) -> Result<(), Error> {
        check_interrupt(interrupt)?;
        if since.elapsed() > self.timeout {
            return Err(Error::Unsettled { what, waited: self.timeout });
        }
        std::thread::sleep(POLL);
        Ok(())
    }

    /// Every further produce to a former leader would be refused as well.
    pub fn check_refusals(&self, tally: &Tally) -> Result<(), Error> {
        match tally.errors.keys().find(|&&code| self.is_cluster() && denies_leading(code)) {
            Some(&code) => Err(Error::Refused("a produce", code)),
            None => Ok(()),
        }
    }

    /// A failed verification stays as it is, since no change of leader excuses it.
    pub fn explain(&self, cluster: &mut Cluster, error: Error) -> Error {
        let is_certain = match error {
            _ if !self.is_cluster() => return error,
            Error::Refused(_, code) => denies_leading(code),
            Error::Disconnected(_) | Error::Silent(_) => false,
            _ => return error,
        };
        // The other nodes may not have heard of the change yet.
        let unnamed = || is_certain.then(|| "a node no longer leads its partition".to_owned());
        match self.survey(cluster).unwrap_or_default().change.or_else(unnamed) {
            Some(change) => Error::LeaderChanged { change, symptom: error.into(), report: None },
            None => error,
        }
    }

    pub fn describe(&self, cluster: &mut Cluster, report: &mut Report) {
        let leaders: BTreeSet<_> = self.topics.iter().flat_map(|topic| &topic.leaders).collect();
        let replicas = self.topics.iter().flat_map(|topic| &topic.replicas);
        let broker = &mut report.broker;
        (broker.nodes, broker.leading_nodes) = (Some(self.nodes.len()), Some(leaders.len()));
        broker.replicas = replicas.map(|it| it.assigned.len()).min();
        if !self.is_cluster() {
            return;
        }
        let (processes, nodes) = (broker.cpu_cores_by_process.len(), self.nodes.len());
        if (1..nodes).contains(&processes) {
            report.warnings.push(format!(
                "CPU and memory are those of {processes} of the {nodes} nodes; name all with --broker-pid"
            ));
        }
        match self.survey(cluster) {
            Ok(survey) => report.warnings.extend(survey.warnings()),
            Err(error) => report.warnings.push(format!("the leaders may have changed: {error}")),
        }
    }

    fn survey(&self, cluster: &mut Cluster) -> Result<Survey, ClientError> {
        let mut survey = Survey::default();
        for before in &self.topics {
            let now = cluster.topic(&before.name)?;
            survey.change = survey.change.or_else(|| first_change(before, &now));
            survey.under_replicated +=
                now.replicas.iter().filter(|it| lagging(it).next().is_some()).count();
        }
        Ok(survey)
    }
}

impl Survey {
    fn warnings(self) -> impl Iterator<Item = String> {
        let change = self.change.map(|change| format!("a leader changed during the run: {change}"));
        let lag = (self.under_replicated > 0).then(|| {
            format!(
                "at the end, a replica was out of sync in {} of the partitions",
                self.under_replicated
            )
        });
        change.into_iter().chain(lag)
    }
}

/// Waits until each partition's leader answers for it.
pub fn end_offsets(cluster: &mut Cluster, topic: &mut Topic) -> Result<Vec<i64>, ClientError> {
    let all: Vec<_> = topic.partitions().collect();
    cluster.list_offsets(topic, &all, Position::Latest)
}

fn lagging(replicas: &Replicas) -> impl Iterator<Item = &i32> {
    replicas.assigned.iter().filter(|node| !replicas.in_sync.contains(node))
}

fn denies_leading(code: i16) -> bool {
    use ResponseError::{FencedLeaderEpoch, LeaderNotAvailable, NotLeaderOrFollower};
    let error = ResponseError::try_from_code(code);
    matches!(error, Some(NotLeaderOrFollower | LeaderNotAvailable | FencedLeaderEpoch))
}

/// What happened to the first partition that has had an election between two looks at a topic.
fn first_change(before: &Topic, now: &Topic) -> Option<String> {
    (0..before.leaders.len().min(now.leaders.len())).find_map(|index| {
        let (old, new) = (before.leaders[index], now.leaders[index]);
        let event = if new < 0 {
            format!("lost its leader, node {old}")
        } else if new != old {
            format!("moved from node {old} to node {new}")
        } else if now.replicas[index].leader_epoch > before.replicas[index].leader_epoch {
            format!("elected node {old} again")
        } else {
            return None;
        };
        Some(format!("topic {}, partition {index} {event}", before.name.0))
    })
}
