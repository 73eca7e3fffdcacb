//! One connection's slice of work: it sends the replies that are due, and starts the requests that its
//! quotas and the shard's memory allow.

use super::Processor;
use crate::base::limits::RECEIVE_BYTES;
use crate::base::time::Moment;
use crate::io::Io;
use crate::mail::{Client, Turn};
use crate::meta::Catalog;
use crate::net::admission::Need;
use crate::net::connection::{Connection, State};
use crate::net::inbox::{self, Head};
use crate::net::{Lane, NoRoomForReport, Protocol, ProtocolError, RequestClass};
use crate::quota::Rate;

/// Why an exchange has stopped.
pub(super) enum Pause {
    /// It waits for its client or for its tasks.
    Idle,
    Lacks(Need),
    /// It has passed a quota.
    MutedUntil(Moment),
    /// It has had its slice.
    Preempted,
}

impl<P: Protocol> Processor<P> {
    /// Does a slice of the connection's long job, if it has one and is first in that job's queue.
    fn proceed(&mut self, key: usize, turn: &mut Turn) -> Result<(), ProtocolError> {
        let Connection { state, long_job, .. } = self.connections[key];
        let need = long_job.map(|job| Need::of_job(job, self.connections[key].lane()));
        if state == State::Aborted || need.and_then(|need| self.next_long_job(need)) != Some(key) {
            return Ok(());
        }
        let connection = &mut self.connections[key];
        // The replies to its earlier requests do not wait for the job.
        self.dispatcher.reply(connection, &mut self.spares, &self.admission, turn)?;
        // What has arrived during this slice should not wait for another.
        self.allowance.spend_all();
        let outcome = self.dispatcher.proceed(connection, turn);
        if connection.long_job.is_none() {
            // Its next job goes to the end of the queue.
            self.admission.change_queue(key, connection.need.take(), None);
        }
        outcome
    }

    /// Alternates between replying and starting requests, until neither is possible or a slice is done.
    pub(super) fn exchange(
        &mut self,
        key: usize,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) -> Result<Pause, ProtocolError> {
        self.proceed(key, turn)?;
        loop {
            let (connection, limit) = (&mut self.connections[key], self.limits.request_bytes);
            self.dispatcher.reply(connection, &mut self.spares, &self.admission, turn)?;
            if let Some(ended) = connection.take_ready() {
                self.on_completed(key, ended, io, turn.now.moment);
                continue;
            } else if self.dispatcher.has_done_a_slice() {
                return Ok(Pause::Preempted);
            } else if !connection.takes_requests() || connection.long_job.is_some() {
                return Ok(Pause::Idle);
            }
            let (total_bytes, is_whole) = match inbox::head(connection.inbox.bytes(), limit) {
                Head::Whole { total_bytes } => (total_bytes, true),
                Head::Partial { total_bytes } => (total_bytes, false),
                Head::Nothing if connection.receive(io) => continue,
                Head::Nothing => return Ok(Pause::Idle),
                Head::Unacceptable { claimed_bytes } => {
                    return Err(format!(
                        "a request claims {claimed_bytes} bytes, and the limit is {limit}"
                    )
                    .into());
                }
            };
            if let Some(pause) = self.start_request(key, total_bytes, is_whole, io, turn)? {
                return Ok(pause);
            }
        }
    }

    /// Begins the connection's first request, or receives the rest of it. Returns why it has to stop, if so.
    #[inline]
    fn start_request(
        &mut self,
        key: usize,
        total_bytes: usize,
        is_whole: bool,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) -> Result<Option<Pause>, ProtocolError> {
        let (connection, admission) = (&mut self.connections[key], &mut self.admission);
        let (class, now) = (P::classify(connection.inbox.peek(total_bytes)), turn.now.moment);
        // A buffer is not held for a request that could not start.
        if !connection.may_start(class.overlaps || !is_whole) {
            return Ok(Some(Pause::Idle));
        }
        let client = &mut connection.client;
        if !client.quotas.is_free(class.client_id, turn.catalog.access.quotas())
            && let Some(until) = muted_until(client, class, total_bytes, is_whole, turn)
        {
            return Ok(Some(Pause::MutedUntil(until)));
        }
        let is_small = !class.overlaps && total_bytes <= RECEIVE_BYTES;
        let may_use_reserve = is_small && (class.is_vital || client.principal.is_named_admin());
        let (lane, overlaps) = (class.lane, class.overlaps);
        if !is_whole {
            let spare = if may_use_reserve { Lane::Reserve } else { lane };
            let spare = Some(spare).filter(|&it| is_small && it != Lane::Data);
            return Ok(
                match connection.receive_remainder(total_bytes, spare, admission, io, now) {
                    Ok(has_received) => (!has_received).then_some(Pause::Idle),
                    Err(need) => Some(Pause::Lacks(need)),
                },
            );
        }
        match admission.choose_lane(lane, may_use_reserve) {
            Ok(lane) => connection.enter_lane(lane, admission),
            Err(need) => return Ok(Some(Pause::Lacks(need))),
        }
        match self.dispatcher.begin(key, connection, total_bytes, overlaps, admission, turn) {
            Err(error) if error.is::<NoRoomForReport>() => Ok(Some(Pause::Lacks(Need::Report))),
            begun => {
                admission.change_queue(key, connection.need.take(), None);
                begun.map(|()| None)
            }
        }
    }
}

/// Until when a request has to wait for its client's quotas, if at all.
fn muted_until(
    Client { principal, quotas, .. }: &mut Client,
    class: RequestClass,
    total_bytes: usize,
    is_whole: bool,
    turn: &Turn,
) -> Option<Moment> {
    let (Catalog { access, registry, .. }, now) = (turn.catalog, turn.now.moment);
    quotas.refresh((&principal.user, class.client_id), access.quotas(), registry, now);
    // A large request waits before it gets a buffer, and never while it holds one. So if its header
    // has not arrived, it is taken for what it most likely is.
    let is_large = total_bytes > 2 * RECEIVE_BYTES;
    let rate = match class.client_id {
        _ if is_large && is_whole => return None,
        Some(_) => class.rate,
        None if is_large => class.rate.or(Some(Rate::ProducedBytes)),
        None => return quotas.muted_until(now),
    };
    quotas.inherit_debt(Rate::RequestTime, now);
    rate.into_iter().for_each(|rate| quotas.inherit_debt(rate, now));
    quotas.muted_until(now)
}
