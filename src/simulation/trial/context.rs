//! What the clients of one trial share: the world, the history, and the means to wait.
//!
//! A client is a future that is polled after every event of the machine, so it needs no waker.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use keelmq_history::{Event, Topic};
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::scenario::{Scenario, one_of};
use crate::base::time::{Moment, earliest};
use crate::http::AdminChannel;
use crate::io::sim::World;
use crate::shard::simulation::new_world;
use crate::simulation::cluster::Cluster;

pub const MAX_DELAY_MS: i64 = 8192;

pub struct TrialContext {
    /// The single node's, or that of a cluster's founder.
    pub world: World,
    pub cluster: Option<RefCell<Cluster>>,
    worlds: Vec<World>,
    pub scenario: Scenario,
    pub history: RefCell<Vec<Event>>,
    /// For each event, the furthest that any broker's clock had been.
    times: RefCell<Vec<i64>>,
    /// Those that exist, and that nobody has begun to delete.
    pub topics: RefCell<Vec<Rc<Topic>>>,
    /// How often the broker has ended. No connection outlives that.
    pub broker_starts: Cell<u64>,
    pub admin: RefCell<Option<AdminChannel>>,
    /// Clients start nothing before this, and nothing at all once it is calm.
    pub lull_until: Cell<Moment>,
    pub is_calm: Cell<bool>,
    /// The furthest that the broker's clock has been, before it last jumped.
    peak_unix_ms: Cell<i64>,
    /// The earliest moment that a client waits for.
    pub alarm: Cell<Option<Moment>>,
    /// What the history does not show, for the tally.
    pub counts: RefCell<BTreeMap<&'static str, u64>>,
    random: RefCell<SmallRng>,
    numbers: Cell<u64>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub topic: Rc<Topic>,
    pub index: i32,
}

impl Partition {
    pub fn all_of(topic: &Rc<Topic>) -> impl Iterator<Item = Self> {
        (0..topic.partitions).map(|index| Self { topic: Rc::clone(topic), index })
    }

    pub fn name(&self) -> &str {
        &self.topic.topic
    }
}

impl TrialContext {
    pub fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let (world, scenario) = (new_world(random.random()), Scenario::new(&mut random));
        world.state().bucket.is_given = scenario.has_tier;
        Self::on(vec![world], None, scenario, random)
    }

    pub fn of_cluster(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut cluster = Cluster::new(random.random(), one_of(&[3, 3, 3, 5], &mut random));
        let scenario = Scenario::of_cluster(&mut random);
        if scenario.has_tier {
            cluster.share_bucket();
        }
        if scenario.has_moves {
            cluster.nodes.iter_mut().for_each(|it| it.rebuild_after = Some(Duration::from_secs(2)));
        }
        if scenario.has_racks {
            cluster.spread_over_racks();
        }
        let worlds = cluster.nodes.iter().map(|it| it.world.clone()).collect();
        Self::on(worlds, Some(cluster), scenario, random)
    }

    fn on(
        worlds: Vec<World>,
        cluster: Option<Cluster>,
        scenario: Scenario,
        random: SmallRng,
    ) -> Self {
        Self {
            world: worlds[0].clone(),
            cluster: cluster.map(RefCell::new),
            worlds,
            scenario,
            history: RefCell::default(),
            times: RefCell::default(),
            topics: RefCell::default(),
            broker_starts: Cell::default(),
            admin: RefCell::default(),
            lull_until: Cell::default(),
            is_calm: Cell::default(),
            peak_unix_ms: Cell::default(),
            alarm: Cell::default(),
            counts: RefCell::default(),
            random: RefCell::new(random),
            numbers: Cell::default(),
        }
    }

    /// The machine of a node, and how often its broker has ended. `None` while none runs there.
    pub fn machine(&self, index: usize) -> Option<(&World, u64)> {
        let life = match &self.cluster {
            Some(cluster) => {
                Some(&cluster.borrow().nodes[index]).filter(|it| it.broker.is_some())?.life
            }
            None => self.broker_starts.get(),
        };
        Some((&self.worlds[index], life))
    }

    /// That of any node that runs.
    pub fn any_admin(&self) -> Option<AdminChannel> {
        let Some(cluster) = self.cluster.as_ref().map(|it| it.borrow()) else {
            return self.admin.borrow().clone();
        };
        let running = Vec::from_iter(cluster.nodes.iter().filter_map(|it| it.broker.as_ref()));
        running.choose(&mut *self.random()).map(|it| it.admin.clone())
    }

    /// The time by the slowest clock.
    pub fn unix_ms(&self) -> i64 {
        self.worlds.iter().map(World::unix_ms).min().unwrap()
    }

    /// Call it before a clock jumps.
    pub fn note_peak_clock(&self) -> i64 {
        self.peak_unix_ms
            .update(|peak| self.worlds.iter().map(World::unix_ms).fold(peak, i64::max));
        self.peak_unix_ms.get()
    }

    /// Sets these clocks forward, so that all delays and back-offs are over.
    pub fn pass_delays<'w>(&self, worlds: impl IntoIterator<Item = &'w World>) {
        let unix_ms = self.note_peak_clock() + MAX_DELAY_MS;
        for world in worlds {
            let behind_ms = unix_ms - world.unix_ms();
            world.state().clock_skew_ms += behind_ms.max(0);
        }
    }

    pub fn worlds(&self) -> &[World] {
        &self.worlds
    }

    pub fn note(&self, event: Event) {
        tracing::debug!(
            "line {} at {:?}: {event:?}",
            self.moment() + 1,
            self.now() - Moment::default()
        );
        self.history.borrow_mut().push(event);
        self.times.borrow_mut().push(self.note_peak_clock());
    }

    /// The events before this one came before any broker's clock showed that time.
    pub fn moment_before(&self, unix_ms: i64) -> usize {
        self.times.borrow().iter().take_while(|&&it| it < unix_ms).count()
    }

    pub fn count(&self, what: &'static str) {
        *self.counts.borrow_mut().entry(what).or_default() += 1;
    }

    pub fn fail(&self, what: String) {
        self.note(Event::Failure { what });
    }

    /// For the `since` of a request that is about to be sent.
    pub fn moment(&self) -> usize {
        self.history.borrow().len()
    }

    pub fn note_start(&self, since: usize, partition: &Partition, offset: i64) {
        let unix_ms = self.note_peak_clock();
        let (topic, partition) = (partition.name().into(), partition.index);
        self.note(Event::Start { since, topic, partition, offset, unix_ms });
    }

    /// The clock may have been set back, and a record that is still on its way then arrives earlier
    /// than it was sent.
    pub fn note_clock(&self) {
        let mut acked = BTreeSet::new();
        for event in self.history.borrow_mut().iter_mut().rev() {
            match event {
                Event::Ack { id, .. } => _ = acked.insert(*id),
                Event::Send(record) if !acked.contains(&record.id) => {
                    record.unix_ms = record.unix_ms.min(self.unix_ms())
                }
                _ => {}
            }
        }
    }

    /// One that has not been given before.
    pub fn number(&self) -> u64 {
        self.numbers.replace(self.numbers.get() + 1)
    }

    pub fn random(&self) -> RefMut<'_, SmallRng> {
        self.random.borrow_mut()
    }

    pub fn within<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.random().random_range(range)
    }

    pub fn one_in(&self, odds: u32) -> bool {
        self.random().random_ratio(1, odds)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices.choose(&mut *self.random()).unwrap().clone()
    }

    pub fn any_partition(&self) -> Partition {
        let topic = self.pick(&self.topics.borrow());
        Partition { index: self.within(0..topic.partitions), topic }
    }

    pub fn exists(&self, topic: &Rc<Topic>) -> bool {
        self.topics.borrow().contains(topic)
    }

    pub fn now(&self) -> Moment {
        self.world.state().now
    }

    /// Returns whether `is_met` came before the time was up.
    pub async fn wait(&self, patience: Duration, mut is_met: impl FnMut() -> bool) -> bool {
        let until = self.now() + patience;
        poll_fn(|_| {
            if is_met() {
                Poll::Ready(true)
            } else if self.now() >= until {
                Poll::Ready(false)
            } else {
                self.alarm.set(earliest([self.alarm.get(), Some(until)]));
                Poll::Pending
            }
        })
        .await
    }

    pub async fn sleep(&self, duration: Duration) {
        self.wait(duration, || false).await;
    }

    /// Before a retry.
    pub async fn back_off(&self) {
        self.sleep(Duration::from_millis(1 << self.within(0..11))).await;
    }

    /// Before a client's next piece of work, which often follows at once. Returns false if there is none.
    pub async fn goes_on(&self) -> bool {
        let pause = Duration::from_micros(
            1 << self.within(3..if self.one_in(self.scenario.rest_odds) { 20 } else { 11 }),
        );
        self.wait(pause.max(self.lull_until.get() - self.now()), || self.is_calm.get()).await;
        !self.is_calm.get()
    }
}
