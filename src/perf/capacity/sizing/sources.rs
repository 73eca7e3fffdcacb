//! Sorts the reports that a sizing is given: single nodes, clusters and networks.

use serde::Serialize;

use super::super::network;
use super::super::report::{Goal, Report};
use super::super::saved::{Saved, SavedFile};
use super::node::Node;

/// A report that has no part in the answer.
#[derive(Clone, Debug, Serialize)]
pub struct Unused {
    pub name: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Sources<'a> {
    pub nodes: Vec<(&'a str, &'a Report)>,
    clusters: Vec<(&'a str, &'a Report)>,
    /// The slowest.
    pub network: Option<(&'a str, &'a network::Report)>,
    pub unused: Vec<Unused>,
}

impl<'a> Sources<'a> {
    pub fn sort(files: &'a [SavedFile]) -> Self {
        let (mut sources, mut networks) = (Self::default(), Vec::new());
        for file in files {
            let name = file.name.as_str();
            match file.finished() {
                Ok(Saved::Test(it)) if it.cluster.is_some() => sources.clusters.push((name, it)),
                Ok(Saved::Test(it)) => sources.nodes.push((name, it)),
                Ok(Saved::Network(it)) => networks.push((name, &**it)),
                Err(it) => sources.pass_over(name, format!("{}: {}", it.cause.name(), it.reason)),
            }
        }
        let speed = |it: &network::Report| it.network.bytes_per_s();
        sources.network = networks.into_iter().min_by(|a, b| speed(a.1).total_cmp(&speed(b.1)));
        sources
    }

    fn pass_over(&mut self, name: &str, reason: String) {
        self.unused.push(Unused { name: name.into(), reason });
    }

    /// The nodes that tell the most about `goal`, with so many `shards` or else their best count.
    /// Fails if there is none.
    pub fn models(&mut self, goal: Goal, shards: Option<usize>) -> Result<Vec<Node<'a>>, String> {
        let mut models = Vec::new();
        for (name, report) in self.nodes.clone() {
            let search = match shards {
                Some(shards) => report.searches.iter().find(|search| search.shards == shards),
                None => report.best(),
            };
            let search = search.ok_or_else(|| "it has no search with as many shards".to_owned());
            match search.and_then(|it| Node::new((name, report), it, goal, &self.clusters)) {
                Ok(node) => models.push(node),
                Err(reason) => self.pass_over(name, reason),
            }
        }
        // A lower bound, or a guess from other messages, must not outvote a measurement.
        let rank = |node: &Node| {
            let tested = &node.report.settings.goal;
            let is_other = (tested.size_bytes, tested.batch) != (goal.size_bytes, goal.batch);
            (is_other, tested.p99_us != goal.p99_us, node.search.inconclusive.is_some())
        };
        let best = models.iter().map(rank).min().ok_or_else(|| self.refusal())?;
        for node in models.extract_if(.., |node| rank(node) != best) {
            let flaw = match rank(&node) {
                (is_other, ..) if is_other != best.0 => "of other messages",
                (_, has_other_target, _) if has_other_target != best.1 => {
                    "of another latency target"
                }
                _ => "inconclusive",
            };
            self.pass_over(node.name, format!("it is {flaw}, and another is not"));
        }
        Ok(models)
    }

    pub fn refusal(&self) -> String {
        let reasons = self.unused.iter().map(|it| format!("; {}: {}", it.name, it.reason));
        let needed = "no report supports an answer, which needs a finished test of a single node";
        needed.to_owned() + &reasons.collect::<String>()
    }
}
