//! Decides what goes wrong in a cluster, where, and when. Faults overlap, and may take any number of nodes away.
//!
//! Only amnesia is rationed: one node in a trial may lose what it has stored, since a second could take the last copy.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::ids::LogId;
use crate::base::time::Moment;
use crate::io::sim::{Crash, World};
use crate::simulation::broker::layout;
use crate::simulation::cluster::Cluster;
use crate::simulation::trial::context::TrialContext;
use crate::simulation::trial::fault::Fault;
use crate::simulation::trial::nemesis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterFault {
    OnNode(Fault),
    /// A minority is cut off from the rest.
    Partition,
    /// A node hears the others and is not heard, or the other way round.
    OneWayPartition,
    /// Two nodes cannot reach each other, and both reach the rest.
    PartialPartition,
    DelayedPackets,
    RepeatedPackets,
    PowerCutOfAll,
    WipedNode,
    /// The files of one replica are lost or damaged while its node is down.
    DamagedReplica,
    /// A sealed segment of a running node goes bad.
    DamagedRecord,
}
impl ClusterFault {
    const OWN: [Self; 11] = [
        Self::Partition,
        Self::OneWayPartition,
        Self::PartialPartition,
        Self::DelayedPackets,
        Self::RepeatedPackets,
        Self::PowerCutOfAll,
        Self::WipedNode,
        Self::DamagedReplica,
        // Three times, since it often finds no sealed segment.
        Self::DamagedRecord,
        Self::DamagedRecord,
        Self::DamagedRecord,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Fault::ALL.into_iter().map(Self::OnNode).chain(Self::OWN)
    }
}

/// A fault that has to be undone.
struct Lasting {
    fault: ClusterFault,
    node: usize,
    cuts: Vec<(usize, usize)>,
    until: Moment,
}

pub struct Nemesis {
    faults: Vec<ClusterFault>,
    /// The next fault comes after so many events, or at this moment.
    next: (u64, Moment),
    /// It is a crash that follows on the last, before anything has recovered.
    is_follow_up: bool,
    lasting: Vec<Lasting>,
    /// For each node, until when it stays down.
    pub down_until: Vec<Moment>,
    pub may_cause_amnesia: bool,
    pub begun: Vec<ClusterFault>,
}

impl Nemesis {
    pub fn new(context: &TrialContext, size: usize) -> Self {
        let mut faults =
            Vec::from_iter(context.scenario.faults.iter().map(|&it| ClusterFault::OnNode(it)));
        // These change leaders, so they come more often.
        faults.extend([ClusterFault::Partition, ClusterFault::OnNode(Fault::StalledProcess)]);
        faults.extend(
            ClusterFault::OWN.into_iter().filter(|_| context.one_in(2)).flat_map(|it| [it; 2]),
        );
        Self {
            faults,
            next: Default::default(),
            is_follow_up: false,
            lasting: Vec::new(),
            down_until: vec![Moment::default(); size],
            may_cause_amnesia: false,
            begun: Vec::new(),
        }
    }

    pub fn deadline(&self) -> Moment {
        self.lasting.iter().map(|it| it.until).fold(self.next.1, Moment::min)
    }

    pub fn tick(&mut self, context: &TrialContext, cluster: &mut Cluster) {
        let now = cluster.now();
        self.lasting.extract_if(.., |it| it.until <= now).for_each(|it| it.end(cluster));
        self.next.0 = self.next.0.saturating_sub(1);
        if self.next.0 > 0 && now < self.next.1 {
            return;
        }
        let crashes = [Fault::PowerCut, Fault::Kill].map(ClusterFault::OnNode);
        let fault = context.pick(if self.is_follow_up { &crashes } else { &self.faults });
        self.is_follow_up = context.one_in(5);
        let mean_ticks =
            if self.is_follow_up { 100 } else { context.scenario.ticks_between_faults };
        self.next = (
            context.within(0..2 * mean_ticks),
            now + Duration::from_millis(context.within(0..3000)),
        );
        self.inflict(
            fault,
            now + Duration::from_millis(1 << context.within(5..13)),
            context,
            cluster,
        );
    }

    pub fn end_faults_on(&mut self, node: usize, cluster: &mut Cluster) {
        self.lasting.extract_if(.., |it| it.node == node).for_each(|it| it.end(cluster));
        self.down_until[node] = Moment::default();
        cluster.nodes[node]
            .broker
            .iter_mut()
            .for_each(|it| it.asleep_until.fill(Moment::default()));
    }

    fn inflict(
        &mut self,
        fault: ClusterFault,
        until: Moment,
        context: &TrialContext,
        cluster: &mut Cluster,
    ) {
        let size = cluster.nodes.len();
        let node = context.within(0..size);
        let others = Vec::from_iter((1..size).map(|step| (node + step) % size));
        tracing::debug!(
            "{fault:?} at machine {node} from {:?} for {:?}",
            cluster.now() - Moment::default(),
            until - cluster.now()
        );
        let mut cuts = Vec::new();
        match fault {
            ClusterFault::OnNode(Fault::PowerCut) => {
                self.crash(node, Crash::PowerCut, until, cluster)
            }
            ClusterFault::OnNode(Fault::Kill) => self.crash(node, Crash::Kill, until, cluster),
            ClusterFault::OnNode(fault) => {
                let Some(broker) = &mut cluster.nodes[node].broker else { return };
                if fault == Fault::Stop {
                    broker.request_stop();
                    self.down_until[node] = until;
                }
                nemesis::begin(fault, until, context, broker);
            }
            ClusterFault::Partition => {
                let (with, rest) = others.split_at(context.within(0..size / 2));
                cuts.extend(
                    with.iter()
                        .chain([&node])
                        .flat_map(|&a| rest.iter().flat_map(move |&b| [(a, b), (b, a)])),
                );
            }
            ClusterFault::OneWayPartition => {
                let is_heard = context.one_in(2);
                cuts.extend(
                    others.iter().map(|&it| if is_heard { (it, node) } else { (node, it) }),
                );
            }
            ClusterFault::PartialPartition => cuts.extend([(node, others[0]), (others[0], node)]),
            ClusterFault::DelayedPackets => {
                cluster.fabric.delay_odds = Some(context.pick(&[3, 30]))
            }
            ClusterFault::RepeatedPackets => {
                cluster.fabric.repeat_odds = Some(context.pick(&[3, 20]))
            }
            ClusterFault::PowerCutOfAll => {
                for node in 0..size {
                    let until = cluster.now() + Duration::from_millis(1 << context.within(0..12));
                    self.crash(node, Crash::PowerCut, until, cluster);
                }
            }
            ClusterFault::WipedNode
            | ClusterFault::DamagedReplica
            | ClusterFault::DamagedRecord
                if !self.may_cause_amnesia =>
            {
                return;
            }
            ClusterFault::WipedNode => {
                self.may_cause_amnesia = false;
                self.crash(node, Crash::PowerCut, until, cluster);
                cluster.nodes[node].wipe();
            }
            ClusterFault::DamagedReplica | ClusterFault::DamagedRecord => {
                let logs = cluster.nodes[node]
                    .catalog()
                    .into_iter()
                    .flat_map(|it| it.stored_topics())
                    .flat_map(|it| it.logs());
                // A topic that was made while a node had yet to register may have fewer.
                let logs = Vec::from_iter(
                    logs.filter(|(_, it)| {
                        it.replica.as_ref().is_some_and(|it| {
                            it.assignment.is_settled && it.assignment.replicas.len() >= 3
                        })
                    })
                    .map(|(_, it)| it.id),
                );
                if logs.is_empty() {
                    return;
                }
                if fault == ClusterFault::DamagedReplica {
                    self.crash(node, Crash::PowerCut, until, cluster);
                    damage(context.pick(&logs), context, &cluster.nodes[node].world);
                } else if !logs
                    .iter()
                    .any(|&it| damage_record(it, context, &cluster.nodes[node].world))
                {
                    return;
                }
                self.may_cause_amnesia = false;
            }
        }
        cluster.fabric.cuts.extend(&cuts);
        self.lasting.push(Lasting { fault, node, cuts, until });
        self.begun.push(fault);
    }

    fn crash(&mut self, node: usize, crash: Crash, until: Moment, cluster: &mut Cluster) {
        cluster.crash(node, crash);
        self.down_until[node] = until;
    }
}

impl Lasting {
    fn end(self, cluster: &mut Cluster) {
        cluster.fabric.cuts.retain(|it| !self.cuts.contains(it));
        match self.fault {
            ClusterFault::OnNode(fault) => nemesis::end(fault, &cluster.nodes[self.node].world),
            ClusterFault::DelayedPackets => cluster.fabric.delay_odds = None,
            ClusterFault::RepeatedPackets => cluster.fabric.repeat_odds = None,
            _ => {}
        }
    }
}

/// Takes a log's directory away, or its checkpoints.
fn damage(log: LogId, context: &TrialContext, world: &World) {
    let (directory, disk) = (layout().log(log), &mut world.state().disk);
    if context.one_in(2) {
        return disk.delete(&directory);
    }
    for path in disk
        .files()
        .iter()
        .filter(|it| it.starts_with(&directory) && it.to_string_lossy().contains("checkpoint"))
    {
        disk.edit(path, |bytes| bytes.iter_mut().take(64).for_each(|it| *it ^= 0x55));
    }
}

/// Returns false unless the log has a segment that is followed by two others.
fn damage_record(log: LogId, context: &TrialContext, world: &World) -> bool {
    let disk = &mut world.state().disk;
    let is_segment = |it: &PathBuf| {
        it.starts_with(layout().log(log)) && it.extension().is_some_and(|it| it == "segment")
    };
    let Some(path) = disk.files().into_iter().filter(is_segment).nth_back(2) else { return false };
    disk.edit(&path, |bytes| {
        bytes.iter_mut().skip(context.within(100..1000)).step_by(2000).for_each(|it| *it ^= 1)
    });
    true
}
