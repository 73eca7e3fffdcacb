//! Where all threads find the same meter for a quota, and the same account for a user.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::account::Refusals;
use super::meter::Throttling;
use super::{Account, Limit, Meter, Quotas, Rate};
use crate::base::time::Moment;

/// As in Kafka, a connection that would have to wait longer than this is closed after it.
const MAX_CONNECTION_DELAY: Duration = Duration::from_secs(1);
/// Meters that no connection uses are kept for their debts, up to so many.
const MAX_UNUSED_METERS: usize = 4096;
const MIN_SWEPT: usize = 64;

/// What becomes of a new connection, by the quota of its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub delay: Duration,
    pub is_admitted: bool,
}

#[derive(Default)]
pub struct Registry {
    shards: usize,
    hasher: RandomState,
    shared: Mutex<Shared>,
    throttling: [Arc<Throttling>; Rate::ALL.len()],
    refusals: Arc<Refusals>,
}

#[derive(Default)]
struct Shared {
    quotas: Arc<Quotas>,
    /// By a keyed hash of the quota and of those who share it, so that long names take no room.
    meters: BTreeMap<u64, Arc<Meter>>,
    accounts: BTreeMap<Arc<str>, Arc<Account>>,
    /// Each map is swept of what is unused when it has doubled.
    meters_after_sweep: usize,
    accounts_after_sweep: usize,
}

impl Registry {
    pub fn new(shards: usize) -> Self {
        Self { shards, ..Self::default() }
    }

    /// Makes the limits and the quotas of addresses those of `quotas`, which are durable.
    pub fn publish(&self, quotas: &Arc<Quotas>) {
        let mut shared = self.lock();
        if !Arc::ptr_eq(&shared.quotas, quotas) {
            shared.quotas = Arc::clone(quotas);
            shared.accounts.values().for_each(|account| account.take_limits(quotas));
        }
    }

    pub fn account(&self, user: &str) -> Arc<Account> {
        let shared = &mut *self.lock();
        if let Some(account) = shared.accounts.get(user) {
            return Arc::clone(account);
        }
        if shared.accounts.len() >= 2 * shared.accounts_after_sweep.max(MIN_SWEPT) {
            shared.accounts.retain(|_, account| Arc::strong_count(account) > 1);
            shared.accounts_after_sweep = shared.accounts.len();
        }
        let account = Arc::new(Account::new(user.into(), self.shards, Arc::clone(&self.refusals)));
        account.take_limits(&shared.quotas);
        shared.accounts.insert(Arc::clone(account.user()), Arc::clone(&account));
        account
    }

    pub fn accounts_with_storage_limits(&self) -> Vec<Arc<Account>> {
        self.lock().accounts.values().filter(|it| it.has_storage_limit()).cloned().collect()
    }

    /// Counts a new connection from `address`, unless it has to be closed.
    pub fn on_arrival(&self, address: Option<IpAddr>, now: Moment) -> Arrival {
        let address = address.map(|it| it.to_canonical());
        let Some(quota) = address.and_then(|it| self.lock().quotas.of_address(it)) else {
            return Arrival { delay: Duration::ZERO, is_admitted: true };
        };
        let meter = self.meter(Rate::NewConnections, quota, address, now);
        let is_admitted =
            meter.debt(now) + Duration::from_secs_f64(1.0 / quota) <= MAX_CONNECTION_DELAY;
        let delay = if is_admitted { meter.charge(1.0, now) } else { MAX_CONNECTION_DELAY };
        if !delay.is_zero() {
            meter.note_throttled(delay);
        }
        Arrival { delay, is_admitted }
    }

    /// How often, and for how long, the quotas of this kind have held clients back.
    pub fn throttling(&self, rate: Rate) -> (u64, Duration) {
        self.throttling[rate as usize].read()
    }

    pub fn refusals(&self, limit: Limit) -> u64 {
        self.refusals[limit as usize].load(Relaxed)
    }

    /// A quota that changes gets a new meter, without the old one's debt.
    pub(super) fn meter(
        &self,
        rate: Rate,
        quota: f64,
        sharers: impl Hash,
        now: Moment,
    ) -> Arc<Meter> {
        let key = self.hasher.hash_one((rate, quota.to_bits(), sharers));
        let shared = &mut *self.lock();
        if shared.meters.len() >= 2 * shared.meters_after_sweep.max(MIN_SWEPT) {
            let mut room = 0..MAX_UNUSED_METERS;
            shared.meters.retain(|_, meter| {
                Arc::strong_count(meter) > 1 || (!meter.is_at_rest(now) && room.next().is_some())
            });
            shared.meters_after_sweep = shared.meters.len();
        }
        let new = || Meter::new(rate, quota, Arc::clone(&self.throttling[rate as usize])).into();
        Arc::clone(shared.meters.entry(key).or_insert_with(new))
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::{Entity, Key, Name};

    #[test]
    fn connections_beyond_an_addresss_rate_wait_up_to_a_second_and_are_then_closed() {
        let (registry, mut quotas) = (Registry::new(1), Quotas::default());
        let rate = vec![(Key::Rate(Rate::NewConnections), 2.0)];
        quotas.set(&Arc::new(Entity::Ip(Name::Default)), rate);
        registry.publish(&quotas.into());
        let arrive = |last: u8| {
            let it = registry.on_arrival(Some([127, 0, 0, last].into()), Moment::default());
            (it.delay.as_millis(), it.is_admitted)
        };
        let expected = [(0, true), (0, true), (500, true), (1000, true), (1000, false), (0, true)];
        assert_eq!([1, 1, 1, 1, 1, 2].map(arrive), expected);
    }

    #[test]
    fn meters_that_nobody_uses_are_bounded_and_one_in_use_keeps_its_debt() {
        let (registry, now) = (Registry::new(1), Moment::default());
        let meter = |id: usize| registry.meter(Rate::ProducedBytes, 1.0, id, now);
        let used = meter(0);
        (0..10 * MAX_UNUSED_METERS).for_each(|id| _ = meter(id).charge(3.0, now));
        assert!(registry.lock().meters.len() <= 2 * (MAX_UNUSED_METERS + 2));
        assert_eq!([&used, &meter(0)].map(|it| it.debt(now).as_secs()), [2, 2]);
    }
}
