//! The rates that apply to one connection, and until when it is muted.
//!
//! As KIP-219 has it, a request that passes a quota is served and answered at once. The reply tells how long
//! the client should wait, and the connection starts no further request for that long.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::table::MAX_NAME_BYTES;
use super::{Meter, Quotas, Rate, Registry};
use crate::base::time::Moment;

/// The rates before [`Rate::NewConnections`].
const RATES: usize = Rate::NewConnections as usize;

#[derive(Debug, Default)]
pub struct ClientQuotas {
    /// That of the last request. A longer one is cut to a length that no quota can name.
    client_id: Vec<u8>,
    /// Of the table that the meters come from. Version 0 has no quotas.
    version: u64,
    meters: [Option<Arc<Meter>>; RATES],
    /// The rates that it has not used since it got their meters.
    are_unused: [bool; RATES],
    muted_until: Cell<Moment>,
    throttled: Cell<Duration>,
}

impl ClientQuotas {
    /// Whether no quota has ever been set, and there is no new client id to note.
    #[inline]
    pub fn is_free(&self, client_id: Option<&[u8]>, quotas: &Quotas) -> bool {
        quotas.version() == 0 && client_id == Some(&self.client_id)
    }

    /// Finds the meters again if the client id or the table has changed. Without a client id, the last stays.
    #[inline]
    pub fn refresh(
        &mut self,
        (user, client_id): (&str, Option<&[u8]>),
        quotas: &Quotas,
        registry: &Registry,
        now: Moment,
    ) {
        let client_id = client_id.map(|it| &it[..it.len().min(MAX_NAME_BYTES + 1)]);
        let new_id = client_id.filter(|&it| it != self.client_id);
        if self.version != quotas.version() || new_id.is_some() {
            new_id.into_iter().for_each(|it| it.clone_into(&mut self.client_id));
            self.find_meters(user, quotas, registry, now);
        }
    }

    #[cold]
    fn find_meters(&mut self, user: &str, quotas: &Quotas, registry: &Registry, now: Moment) {
        let client_id = self.client_id();
        let meters = std::array::from_fn(|at| {
            let it = quotas.of_client(Rate::ALL[at], user, &client_id)?;
            let sharers =
                (it.is_per_user.then_some(user), it.is_per_client_id.then_some(&client_id));
            Some(registry.meter(Rate::ALL[at], it.value, sharers, now))
        });
        let addresses = |meters: &[Option<Arc<Meter>>; RATES]| {
            meters.each_ref().map(|it| it.as_ref().map(Arc::as_ptr))
        };
        if addresses(&meters) != addresses(&self.meters) {
            // An operator who raises a quota need not wait for a debt under the old one.
            if self.version != quotas.version() {
                self.throttled.update(|time| time.saturating_sub(self.muted_for(now)));
                self.muted_until.take();
            }
            self.are_unused = meters.each_ref().map(Option::is_some);
        }
        (self.meters, self.version) = (meters, quotas.version());
    }

    #[inline]
    pub fn raw_client_id(&self) -> &[u8] {
        &self.client_id
    }

    pub fn client_id(&self) -> String {
        String::from_utf8_lossy(&self.client_id).into()
    }

    #[inline]
    pub fn meter(&self, rate: Rate) -> Option<&Meter> {
        self.meters[rate as usize].as_deref()
    }

    /// Has a connection wait for a debt that others have made, before its first request under that quota.
    /// Otherwise a client could pass its quota by connecting anew for each request.
    #[inline]
    pub fn inherit_debt(&mut self, rate: Rate, now: Moment) {
        if std::mem::take(&mut self.are_unused[rate as usize]) {
            self.mute_for_debt(rate, now);
        }
    }

    #[inline]
    pub fn mute_for_debt(&self, rate: Rate, now: Moment) {
        self.charge(rate, 0.0, now);
    }

    /// Counts `amount`, and mutes the connection for as long as that leaves the quota in debt.
    #[inline]
    pub fn charge(&self, rate: Rate, amount: f64, now: Moment) {
        let Some(meter) = self.meter(rate) else { return };
        let debt = meter.charge(amount, now);
        let longer = debt.saturating_sub(self.muted_for(now));
        if !longer.is_zero() {
            self.muted_until.set(now + debt);
            self.note_throttled(meter, longer);
        }
    }

    /// Counts `amount` unless the quota is in debt, and then returns the debt. It mutes nothing.
    pub fn admit(&self, rate: Rate, amount: f64, now: Moment) -> Result<(), Duration> {
        let Some(meter) = self.meter(rate) else { return Ok(()) };
        let debt = meter.debt(now);
        if debt.is_zero() {
            meter.charge(amount, now);
            return Ok(());
        }
        meter.note_throttled(Duration::ZERO);
        Err(debt)
    }

    #[inline]
    pub fn muted_until(&self, now: Moment) -> Option<Moment> {
        Some(self.muted_until.get()).filter(|&until| until > now)
    }

    #[inline]
    pub fn muted_for(&self, now: Moment) -> Duration {
        self.muted_until.get() - now
    }

    /// For how long it has been muted so far.
    pub fn throttled(&self, now: Moment) -> Duration {
        self.throttled.get().saturating_sub(self.muted_for(now))
    }

    fn note_throttled(&self, meter: &Meter, time: Duration) {
        meter.note_throttled(time);
        self.throttled.update(|sum| sum + time);
    }
}
