//! What a seed decides before anything runs. Each trial has only some of the faults and features, so
//! that one which hides a bug is often absent.

use std::time::Duration;

use keelmq_history::Topic;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::fault::Fault;
use crate::base::limits::Limits;
use crate::base::units::KIB;
use crate::shard::simulation::tiny_limits;

pub const MAX_SHARDS: usize = 4;

pub const BACKUP_INTERVAL: Duration = Duration::from_millis(1500);
/// For the backup to get over the faults, with its longest pause after a failure.
pub const CATCHING_UP: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub struct Scenario {
    /// How many events of the machine pass before the faults stop, and on average between two faults.
    pub ticks: u64,
    pub ticks_between_faults: u64,
    pub faults: Vec<Fault>,
    pub has_tier: bool,
    pub topics: usize,
    pub keys: u32,
    /// One batch in so many is large enough to bypass the journal.
    pub bulk_odds: u32,
    /// A producer sometimes sends more at once than the broker has memory for.
    pub has_floods: bool,
    /// After one in so many pieces of work, a client may rest for long.
    pub rest_odds: u32,
    pub producers: usize,
    pub transactors: usize,
    pub members: usize,
    pub readers: usize,
    /// Members of a share group.
    pub workers: usize,
    /// Readers with a fetch session.
    pub session_readers: usize,
    pub has_racks: bool,
    /// An operator moves partitions and drains nodes, and a node that is down soon counts as away.
    pub has_moves: bool,
    pub has_classic_group: bool,
    /// The transactors are from before KIP-890.
    pub has_old_transactors: bool,
}

pub fn one_of<T: Copy>(choices: &[T], random: &mut SmallRng) -> T {
    *choices.choose(random).unwrap()
}

impl Scenario {
    pub fn new(random: &mut SmallRng) -> Self {
        let mut faults = vec![Fault::PowerCut, Fault::Lull];
        faults.extend(Fault::ALL.into_iter().filter(|_| random.random()));
        Self {
            ticks: random.random_range(3_000..10_000),
            ticks_between_faults: one_of(&[150, 400, 1000], random),
            faults,
            has_tier: random.random(),
            topics: random.random_range(1..=4),
            keys: one_of(&[4, 30, 200], random),
            bulk_odds: one_of(&[3, 20, 200], random),
            has_floods: random.random_ratio(1, 3),
            rest_odds: 6,
            producers: random.random_range(1..=4),
            transactors: random.random_range(0..=2),
            members: random.random_range(0..=2),
            readers: random.random_range(0..=2),
            workers: one_of(&[0, 1, 2, 3], random),
            session_readers: 0,
            has_racks: false,
            has_moves: false,
            has_classic_group: false,
            has_old_transactors: false,
        }
    }

    /// Elections take time, so its clients rest more.
    pub fn of_cluster(random: &mut SmallRng) -> Self {
        Self {
            rest_odds: one_of(&[1, 2, 4], random),
            session_readers: random.random_range(0..=1),
            has_racks: random.random(),
            has_moves: random.random(),
            has_classic_group: random.random(),
            has_old_transactors: random.random(),

            has_floods: random.random_ratio(1, 6),
            ..Self::new(random)
        }
    }

    /// They differ from one start to the next, as does the number of shards.
    pub fn limits(&self, random: &mut SmallRng) -> Limits {
        Limits {
            journal_bytes: one_of(&[64 * KIB, 128 * KIB], random),
            open_files: one_of(&[4, 5, 32], random),
            single_syncs: one_of(&[1, 2, 16], random),
            log_bytes: one_of(&[8 * KIB, 1024 * KIB, 1024 * KIB], random),
            keys_per_file: one_of(&[160, 400], random),
            disk_reserve_bytes: one_of(&[0, 64 * KIB as u64], random),
            has_durable_writes: random.random_ratio(3, 4),
            backup_interval: BACKUP_INTERVAL,
            ..tiny_limits()
        }
    }

    /// A topic as the checker knows it, and its settings.
    pub fn topic(
        &self,
        name: String,
        random: &mut SmallRng,
    ) -> (Topic, Vec<(&'static str, String)>) {
        let mut topic =
            Topic { topic: name, partitions: random.random_range(1..=3), ..Topic::default() };
        let mut settings = Vec::new();
        let mut set = |name, choices: &[i64], random: &mut SmallRng| {
            let value = one_of(choices, random);
            settings.push((name, value.to_string()));
            value
        };
        set("partition.groups", &[1, topic.partitions.into()], random);
        set("segment.bytes", &[16 << 10, 64 << 10, 1 << 20], random);
        set("segment.ms", &[3_000, 86_400_000], random);
        topic.is_async = random.random_ratio(1, 4);
        if topic.is_async {
            set("flush.ms", &[2, 10, 500], random);
        }
        let policy =
            one_of(&["delete", "delete", "delete", "compact", "compact", "compact,delete"], random);
        topic.is_compacted = policy != "delete";
        if topic.is_compacted {
            set("delete.retention.ms", &[3_000, 86_400_000], random);
        } else if self.has_tier {
            set("local.retention.ms", &[0, 0, -2], random);
        }
        if policy != "compact" {
            topic.retention_ms =
                Some(set("retention.ms", &[-1, -1, 15_000], random)).filter(|&it| it > 0);
            topic.retention_bytes =
                set("retention.bytes", &[-1, -1, 20_000], random).try_into().ok();
        }
        settings.extend([
            ("cleanup.policy", policy.into()),
            ("min.cleanable.dirty.ratio", "0.05".into()),
            ("flush.mode", if topic.is_async { "async" } else { "sync" }.into()),
        ]);
        (topic, settings)
    }
}
