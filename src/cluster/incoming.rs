//! The links on which a shard receives: who is let in, and who has gone silent.

use std::collections::BTreeMap;

use super::link::Links;
use super::liveness::Liveness;
use crate::base::ids::NodeId;
use crate::format::cluster::Start;
use crate::format::peer::{Admission, Channel, Greeting, NodeState};
use crate::mail::ClusterMail;
use crate::meta::ClusterView;

/// A shard that has not been heard for so many ticks counts as down, and after so many its links are closed.
const SILENT_TICKS: usize = 5;
const DEAD_TICKS: usize = 50;

/// The links from one shard of another node.
struct Source {
    start: Start,
    shards: u16,
    keys: [Option<usize>; 2],
    /// As its last ping had it, and as the other shards have last been told.
    state: Option<NodeState>,
    reported: Option<NodeState>,
    silent_ticks: usize,
}

#[derive(Default)]
pub struct Incoming {
    sources: BTreeMap<(NodeId, u16), Source>,
    by_key: BTreeMap<usize, (NodeId, u16)>,
    /// For all shards.
    pub news: Vec<ClusterMail>,
}

/// `own` is this shard's own greeting.
pub fn judge(
    greeting: &Greeting,
    own: &Greeting,
    cluster: &ClusterView,
    liveness: &Liveness,
) -> Admission {
    let Greeting { from, to, starts, .. } = greeting;
    if greeting.cluster != own.cluster {
        Admission::Refused("the two belong to different clusters".into())
    } else if *to != own.from {
        Admission::Refused(format!("the address of node {to} leads to node {}", own.from))
    } else if let Err(error) = cluster.check(*from, starts) {
        Admission::Expelled(error.to_string())
    } else if starts.last().is_some_and(|&start| liveness.hears_other(*from, start)) {
        Admission::Duplicate
    } else {
        Admission::Welcome
    }
}

impl Incoming {
    /// A control link takes the place of all that the same shard had before.
    pub fn admit(&mut self, key: usize, greeting: &Greeting, links: &mut Links) {
        let (id, start) = (
            (greeting.from, greeting.shard),
            *greeting.starts.last().expect("a greeting has a start"),
        );
        if greeting.channel == Channel::Control {
            self.end(id, links);
            let source = Source {
                start,
                shards: greeting.shards,
                keys: [None; 2],
                state: None,
                reported: None,
                silent_ticks: 0,
            };
            self.sources.insert(id, source);
        }
        match self
            .sources
            .get_mut(&id)
            .filter(|it| it.start == start)
            .map(|it| &mut it.keys[greeting.channel as usize])
        {
            Some(place @ None) => {
                *place = Some(key);
                self.by_key.insert(key, id);
            }
            _ => links.close(key),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = usize> {
        self.by_key.keys().copied()
    }

    #[inline]
    pub fn sender(&self, key: usize) -> Option<NodeId> {
        self.by_key.get(&key).map(|it| it.0)
    }

    pub fn on_ping(&mut self, key: usize, state: NodeState) {
        let id = self.by_key[&key];
        self.sources.entry(id).and_modify(|it| (it.state, it.silent_ticks) = (Some(state), 0));
        self.report(id);
    }

    /// Ends both links of the shard that this one comes from.
    pub fn close(&mut self, key: usize, links: &mut Links) {
        self.end(self.by_key[&key], links);
    }

    /// Ends the links of the nodes that `picks`.
    pub fn close_all(&mut self, picks: impl Fn(NodeId) -> bool, links: &mut Links) {
        Vec::from_iter(self.sources.keys().copied().filter(|it| picks(it.0)))
            .into_iter()
            .for_each(|id| self.end(id, links));
    }

    pub fn tick(&mut self, links: &mut Links) {
        let mut silent = Vec::new();
        for (&id, source) in &mut self.sources {
            source.silent_ticks += 1;
            source.state.take_if(|_| source.silent_ticks > SILENT_TICKS);
            silent.extend(source.state.is_none().then_some((id, source.silent_ticks)));
        }
        for (id, ticks) in silent {
            if ticks >= DEAD_TICKS { self.end(id, links) } else { self.report(id) }
        }
    }

    fn end(&mut self, id: (NodeId, u16), links: &mut Links) {
        self.sources.entry(id).and_modify(|it| it.state = None);
        self.report(id);
        for key in self.sources.remove(&id).into_iter().flat_map(|it| it.keys).flatten() {
            self.by_key.remove(&key);
            links.close(key);
        }
    }

    fn report(&mut self, id @ (node, shard): (NodeId, u16)) {
        let Some(Source { start, shards, state, reported, .. }) = self.sources.get_mut(&id) else {
            return;
        };
        if std::mem::replace(reported, *state) != *state {
            self.news.push(ClusterMail::Heard {
                node,
                start: *start,
                shard,
                shards: *shards,
                state: *state,
            });
        }
    }
}
