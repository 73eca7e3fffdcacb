//! What one node can do, by its report, and how much of that a given load takes.
//!
//! Every cost is that at the highest rate which met the latency target, and is taken to grow in
//! proportion to the load. The resource that stopped the search counts as full at that rate.
//!
//! ```text
//! resource    what a node needs                                 what it has
//! CPU         the costs of a produce, a follower, each reader   its shards
//! disk rates  every copy that it stores, and its cold reads     the best probes
//! disk space  every copy that it stores, over the retention     the tested file system
//! network     the larger of what comes in and what goes out     the slower direction
//! rate        the messages that it stores                       the search's highest rate
//! ```
//!
//! The last row applies if neither the CPU nor the disk stopped the search, since no higher rate is
//! known to meet the latency target. Where no report has measured something:
//!
//! - A follower costs 1.6 times a produce's CPU, and a reader costs as much as a produce.
//! - For another size or batch, the CPU is scaled by the most that it could grow.
//! - Without probes of the disk's reads, an answer with cold readers is refused.
//! - The need for network or disk space is shown, and not judged.

use serde::Serialize;

use super::super::report::{CpuCosts, Goal, Limit, Report, Search, bandwidth, read_bandwidth};
use crate::base::units::format_bytes;
use crate::perf::report::{grouped, significant};

/// Three replicas have cost 2.8 to 4.2 times the CPU of one (PERF.md), and this is the worst of that.
const USUAL_FOLLOWER_COST: f64 = 1.6;
const LEAST_FOLLOWER_COST: f64 = 0.25;
/// Readers beyond those of the test cost at least this share of a produce each. Their measured cost
/// is a small difference of two large figures, and group commit hides part of it.
const LEAST_READER_COST: f64 = 0.25;
/// A report says nothing about messages or batches that differ from its own by more than this.
const MOST_SCALE: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Cpu,
    DiskBandwidth,
    DiskReads,
    DiskSpace,
    Network,
    /// The highest rate that met the latency target, where no other resource explains it.
    TestedRate,
}

/// One resource of one node. The unit is the resource's: cores, bytes, or bytes or messages a second.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Use {
    pub resource: Resource,
    pub needed: f64,
    /// Absent if it is not known, and then the resource is not judged.
    pub available: Option<f64>,
    pub share: Option<f64>,
}

/// One node's part of a load.
#[derive(Clone, Copy)]
pub struct Load {
    /// The messages of the partitions that it leads, which are also those that it serves.
    pub led_per_s: f64,
    /// For each of those, how many it stores.
    pub copies: f64,
    pub retention_s: f64,
}

pub struct Node<'a> {
    pub name: &'a str,
    pub report: &'a Report,
    pub search: &'a Search,
    /// The messages and readers that it is asked about.
    pub goal: Goal,
    pub disk_bytes: Option<f64>,
    pub network_bytes_per_s: Option<f64>,
    /// The most by which one of those messages can cost more than a tested one.
    pub scale: f64,
    tested_per_s: f64,
    costs: CpuCosts,
    /// A follower's CPU over a leader's, and the report that has measured it.
    follower: Option<(f64, &'a str)>,
}

impl<'a> Node<'a> {
    /// Fails with the reason why `report` cannot tell about `goal`. `clusters` may tell what a
    /// follower costs.
    pub fn new(
        (name, report): (&'a str, &'a Report),
        search: &'a Search,
        goal: Goal,
        clusters: &[(&'a str, &'a Report)],
    ) -> Result<Self, String> {
        let tested = &report.settings.goal;
        let tested_per_s = search.max_rate_per_s.ok_or("no rate met its latency target")? as f64;
        // Release 0.1.0 had no readers, and so did not divide the cost.
        let undivided = search.cpu_us_per_message().filter(|_| !tested.has_readers());
        let undivided = undivided.map(|produce_us| CpuCosts {
            produce_us,
            consumer_us: None,
            cold_reader_us: None,
        });
        let costs = search.cpu_costs.or(undivided).filter(|costs| costs.produce_us > 0.0);
        let costs = costs.ok_or("its trials were too short to measure the CPU; raise --trial")?;
        if goal.cold_readers > 0 && report.disk_reads.is_empty() {
            return Err("it has not measured the disk's reads, which cold readers need".into());
        }
        // A message costs something for itself, for each byte, and for its share of a request.
        let larger = goal.stored_bytes() / tested.stored_bytes();
        let scale = larger.max(f64::from(tested.batch) / f64::from(goal.batch)).max(1.0);
        if scale.max(1.0 / larger) > MOST_SCALE {
            let words =
                |it: &Goal| format!("{} × {}", it.batch, format_bytes(it.size_bytes.into()));
            return Err(format!(
                "it has batches of {}, which say too little about {}; test with that --size and --batch",
                words(tested),
                words(&goal),
            ));
        }
        let followers = clusters.iter().filter_map(|&(name, cluster)| {
            Some((follower_cost(cluster, report, costs.produce_us)?, name))
        });
        Ok(Self {
            name,
            report,
            search,
            goal,
            disk_bytes: report.disk_size_bytes.map(|bytes| bytes as f64),
            network_bytes_per_s: None,
            scale,
            tested_per_s,
            costs,
            follower: followers.max_by(|a, b| a.0.total_cmp(&b.0)),
        })
    }

    /// The CPU time for each message that the node leads.
    pub fn cpu_us(&self, copies: f64) -> f64 {
        let CpuCosts { produce_us, consumer_us, cold_reader_us } = self.costs;
        let (goal, tested) = (&self.goal, &self.report.settings.goal);
        let readers_us = |asked: u32, tested: u32, measured_us: Option<f64>| {
            let each_us = measured_us.unwrap_or(produce_us);
            f64::from(asked.min(tested)) * each_us
                + f64::from(asked.saturating_sub(tested))
                    * each_us.max(LEAST_READER_COST * produce_us)
        };
        let follower = self.follower.map_or(USUAL_FOLLOWER_COST, |(cost, _)| cost);
        self.scale
            * (produce_us * (1.0 + follower * (copies - 1.0))
                + readers_us(goal.consumers, tested.consumers, consumer_us)
                + readers_us(goal.cold_readers, tested.cold_readers, cold_reader_us))
    }

    /// What stopped the search, if that is certain.
    fn limit(&self) -> Option<Limit> {
        let bottleneck = self.search.bottleneck.as_ref();
        bottleneck.filter(|_| self.search.inconclusive.is_none()).map(|it| it.kind)
    }

    /// The bytes a second that the disk can write, and read.
    fn disk_bytes_per_s(&self) -> (f64, Option<f64>) {
        let (writes, reads) =
            (bandwidth(&self.report.disk), read_bandwidth(&self.report.disk_reads));
        let tested = &self.report.settings.goal;
        let bytes_per_s = self.tested_per_s * tested.stored_bytes();
        let read_share = reads.map_or(0.0, |it| bytes_per_s * f64::from(tested.cold_readers) / it);
        let usable = match self.limit() {
            Some(Limit::DiskBandwidth | Limit::DiskReads) => bytes_per_s / writes + read_share,
            _ => 1.0,
        };
        (writes * usable, reads.map(|reads| reads * usable))
    }

    pub fn uses(&self, Load { led_per_s, copies, retention_s }: Load) -> Vec<Use> {
        let of = |resource, needed: f64, available: Option<f64>| {
            // A figure of zero in a report must not pass for plenty.
            let share = |it: f64| if it > 0.0 { needed / it } else { f64::INFINITY };
            Use { resource, needed, available, share: available.map(share) }
        };
        let (goal, limit) = (&self.goal, self.limit());
        let led_bytes = led_per_s * goal.stored_bytes();
        let used_cores = self.search.at_best(|trial| trial.broker_cpu_cores);
        let cores = used_cores.filter(|_| limit == Some(Limit::BrokerCpu));

        let (write_bytes_per_s, read_bytes_per_s) = self.disk_bytes_per_s();
        let mut writes = of(Resource::DiskBandwidth, led_bytes * copies, Some(write_bytes_per_s));
        let mut reads =
            of(Resource::DiskReads, led_bytes * f64::from(goal.cold_readers), read_bytes_per_s);
        // They take turns on one disk, so the larger also bears the other's share.
        let both = writes.share.map(|share| share + reads.share.unwrap_or(0.0));
        if reads.share > writes.share {
            reads.share = both
        } else {
            writes.share = both
        }

        let sent_copies = copies - 1.0 + f64::from(goal.consumers + goal.cold_readers);
        let mut uses = vec![
            of(
                Resource::Cpu,
                led_per_s * self.cpu_us(copies) / 1e6,
                Some(cores.unwrap_or(self.search.shards as f64)),
            ),
            writes,
            reads,
            of(Resource::DiskSpace, led_bytes * copies * retention_s, self.disk_bytes),
            of(Resource::Network, led_bytes * copies.max(sent_copies), self.network_bytes_per_s),
        ];
        if !matches!(limit, Some(Limit::BrokerCpu | Limit::DiskBandwidth | Limit::DiskReads)) {
            let needed = led_per_s * copies * self.scale;
            uses.push(of(Resource::TestedRate, needed, Some(self.tested_per_s)));
        }
        uses
    }

    /// What the model rests on, where a load has so many `replicas`.
    pub fn assumptions(&self, replicas: u16) -> Vec<String> {
        let (goal, us) = (&self.goal, |us: f64| format!("{} µs", significant(us)));
        let reader = |asked: u32, kind: &str, measured_us: Option<f64>| {
            (asked > 0).then(|| match measured_us {
                Some(each) => format!(
                    "A {kind} adds {} a message, as measured. One beyond those of the test adds at \
                     least a quarter of a produce.",
                    us(each)
                ),
                None => format!(
                    "The test had no {kind}, so each is taken to cost as much CPU as a produce."
                ),
            })
        };
        let follower = (replicas > 1).then(|| match self.follower {
            Some((cost, name)) => format!(
                "A follower takes {} times a produce's CPU, as the report {name} shows.",
                significant(cost)
            ),
            None => format!(
                "No report has measured a cluster of this processor with these messages, so a \
                 follower is taken to cost {USUAL_FOLLOWER_COST} times a produce's CPU, the most \
                 that keelmq's benchmarks show. Add a report of --nodes 3."
            ),
        });
        let sentences = [
            Some(format!(
                "A produce takes {} of CPU a message, as the report {} shows at {}/s. At lower rates a \
                 message costs more, because commits are smaller, but no headroom is lost.",
                us(self.costs.produce_us),
                self.name,
                grouped(self.tested_per_s),
            )),
            reader(goal.consumers, "consumer", self.costs.consumer_us),
            reader(goal.cold_readers, "cold reader", self.costs.cold_reader_us),
            follower,
            (self.scale > 1.0).then(|| {
                let scale = significant(self.scale);
                format!(
                    "These messages are not those of the test. They may cost up to {scale} \
                     times as much, and are counted so."
                )
            }),
            self.search.bottleneck.as_ref().filter(|_| self.limit().is_some()).map(|it| {
                format!(
                    "The test was stopped by {}, and a node is not loaded beyond that.",
                    it.kind.name()
                )
            }),
        ];
        sentences.into_iter().flatten().collect()
    }
}

/// What each further replica has cost in `cluster`, over what a produce costs the single `node`.
fn follower_cost(cluster: &Report, node: &Report, produce_us: f64) -> Option<f64> {
    let kind = |it: &Report| {
        let Goal { size_bytes, batch, .. } = it.settings.goal;
        (size_bytes, batch, it.host.cpu_model.clone(), it.has_warning("debug_build"))
    };
    let best = cluster.best().filter(|_| kind(cluster) == kind(node))?;
    let followers = Some(cluster.copies(best) - 1.0).filter(|&count| count > 0.0)?;
    // A follower stores the same bytes as its leader. A far smaller figure shows that the two tests were not alike.
    Some((best.cpu_costs?.produce_us / produce_us - 1.0) / followers)
        .filter(|&it| it >= LEAST_FOLLOWER_COST)
}
