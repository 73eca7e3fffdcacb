//! The rounds of the backup. Each takes a cut, has the nodes upload what the bucket lacks of it, and writes a restore point.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};

use super::catalog::{Catalog, Parts};
use super::cut::{self, Cut};
use super::nodes::{BackupError, Nodes};
use super::object::{ObjectReader, decode_point, read_point};
use super::session::{Refresh, Session, Shared};
use super::upkeep;
use crate::base::ids::{LeaderEpoch, LogId, NodeId};
use crate::base::limits::Limits;
use crate::base::time::{Backoff, Moment};
use crate::format::backup::Object;
use crate::format::backup::{BACKUP_KEY, ObjectId, POINT_KEY, POINT_KEYS, Point};
use crate::format::envelope::FormatError;
use crate::format::time::Arrival;
use crate::io::ObjectOp;
use crate::job::Bucket;
use crate::mail::backup::Status;
use crate::tier::Ownership;

/// A node writes a further object once one has about this much.
const OBJECT_BYTES: u64 = 4 << 30;
/// From one round to the next while a stop waits for them.
const HURRIED_PERIOD: Duration = Duration::from_millis(50);
/// The metadata is mirrored within about a second.
const MIRROR_PAUSES: [Duration; 20] = [Duration::from_millis(250); 20];

/// The logs that a round has to leave as they were, each with the reason.
type Behind = BTreeMap<LogId, String>;

/// The time from one round to the next. It leaves a round the rest of the interval for its uploads.
pub fn round_period(interval: Duration) -> Duration {
    interval / 3
}

/// Runs until this node no longer leads.
pub async fn run(
    bucket: &Bucket,
    nodes: &Nodes,
    shared: &Shared,
    reporter: Sender<Status>,
    epoch: LeaderEpoch,
    limits: &Limits,
) {
    let session = Session {
        bucket,
        nodes,
        shared,
        own: bucket.uploader(epoch),
        interval: limits.backup_interval,
        catalog: Default::default(),
        loads: Default::default(),
        has_taken_over: Default::default(),
        refresh: Default::default(),
        is_refreshing: Default::default(),
        retired: Default::default(),
        has_news: Default::default(),
        last_number: Default::default(),
    };
    let rounds = Rounds {
        session: &session,
        point: None,
        is_point_in_doubt: false,
        cuts: u64::from(epoch.0) << 32,
        has_succeeded: false,
    };
    join(rounds.run(reporter), upkeep::run(&session)).await;
}

struct Rounds<'a> {
    session: &'a Session<'a>,
    /// The bucket's, once the catalog has been read from it.
    point: Option<Point>,
    /// A write of another has failed, and may have taken effect.
    is_point_in_doubt: bool,
    cuts: u64,
    has_succeeded: bool,
}

impl Rounds<'_> {
    async fn run(mut self, reporter: Sender<Status>) {
        let Session { nodes, shared, interval, .. } = *self.session;
        let (mut period, mut backoff, mut is_late) =
            (round_period(interval), Backoff::default(), false);
        // The last leader may have been about to begin a round.
        let mut due = nodes.now() + period / 8;
        loop {
            match select(pin!(nodes.sleep(due - nodes.now())), pin!(shared.hurry.notified())).await
            {
                Either::Left((Err(_), _)) => return,
                Either::Left(_) => {}
                Either::Right(_) => period = HURRIED_PERIOD,
            }
            due = nodes.now() + period;
            let outcome = self.round().await;
            _ = reporter.send(self.status(outcome.as_ref().err()));
            // The shard takes the report with the next call.
            _ = nodes.look(|_| ()).await;
            match outcome {
                Ok((lag, began)) => {
                    shared.set_age(lag, began);
                    self.has_succeeded = true;
                    backoff.succeed();
                    if take(&mut is_late) {
                        tracing::info!("the backup is up to date again");
                    }
                }
                Err(BackupError::Ended) => return,
                Err(error) => {
                    backoff.fail(nodes.now());
                    due = due.min(backoff.until);
                    if shared.age(nodes.now()) > interval - round_period(interval)
                        && !replace(&mut is_late, true)
                    {
                        tracing::error!("the backup is behind: {error}");
                    }
                }
            }
            shared.catalog_bytes.store(self.session.catalog.borrow().memory_bytes(), Relaxed);
            self.session.has_news.notify_one();
        }
    }

    /// Until its first round has succeeded, what the bucket lacks may be as old as the restore point.
    fn note_age(&self, cut: &Cut) {
        if let Some(point) = self.point.as_ref().filter(|it| it.unix_ms > 0 && !self.has_succeeded)
        {
            self.session.shared.set_age(
                Duration::from_millis((cut.unix_ms - point.unix_ms).max(0) as u64),
                cut.began,
            );
        }
    }

    fn status(&self, error: Option<&BackupError>) -> Status {
        let objects = self.point.as_ref().map_or(&[][..], |it| &it.objects);
        Status {
            point_unix_ms: self.point.as_ref().map(|it| it.unix_ms).filter(|&it| it > 0),
            objects: objects.len(),
            bytes: objects.iter().map(Object::bytes).sum(),
            problem: error.map(ToString::to_string),
            ..Status::default()
        }
    }

    /// Returns the lag of its cut, and when the cut began.
    async fn round(&mut self) -> Result<(Duration, Moment), BackupError> {
        let session = self.session;
        if self.point.is_none() {
            self.point = Some(self.load().await?);
        }
        self.cuts += 1;
        let cut = cut::take(session.nodes, self.cuts).await?;
        let ((orders, mut behind), loads) = (self.plan(&cut), session.loads.get());
        if !orders.is_empty() {
            self.note_age(&cut);
            Ownership(session.bucket).claim().await?;
            if self.point == Some(Point::default()) {
                // So objects without a point always mean that the point is lost.
                let begin = async |bytes: Option<&[u8]>| {
                    Ok(bytes.is_none().then(|| Point::default().encode()))
                };
                session.bucket.update(POINT_KEY, begin).await?;
            }
        }
        let (is_claimed, arrival) = (!orders.is_empty(), Arrival::at(cut.surveyed_unix_ms));
        let uploads = join_all(
            orders.into_iter().map(|(node, parts)| self.upload(node, parts, arrival, loads)),
        )
        .await;
        session.catalog.borrow_mut().review();
        for unread in uploads {
            behind.extend(unread?);
        }
        if loads != session.loads.get() {
            return Err(BackupError::Behind("it is being made anew".into()));
        }
        self.publish(&cut, &behind, is_claimed).await?;
        self.plan_refresh(&cut, arrival);
        match behind.pop_first() {
            Some((log, reason)) => Err(self.explain(log, reason).await),
            None => Ok((cut.lag, cut.began)),
        }
    }

    /// An object that cannot be read leaves the catalog empty, so that all is uploaded again.
    async fn load(&self) -> Result<Point, BackupError> {
        let (session, mut catalog) = (self.session, Catalog::default());
        let report = |key: &str, cause| {
            tracing::error!("cannot read {key} in the bucket: {cause}; the backup is made anew")
        };
        let point = read_point(session.bucket).await?;
        let point = point
            .inspect_err(|&it| {
                if it != FormatError::Missing {
                    report(POINT_KEY, it)
                }
            })
            .unwrap_or_default();
        for &object in &point.objects {
            match ObjectReader::new(session.bucket, object).index().await? {
                Ok(extents) => {
                    let rank = catalog.next_rank();
                    catalog.insert(rank, object, extents)
                }
                Err(cause) => {
                    report(&object.id.key(), cause);
                    catalog = Catalog::default();
                    break;
                }
            }
        }
        catalog.review();
        session.catalog.replace(catalog);
        session.refresh.take();
        session.loads.update(|it| it + 1);
        session.has_taken_over.set(false);
        Ok(point)
    }

    fn plan(&self, cut: &Cut) -> (BTreeMap<NodeId, Parts>, Behind) {
        let catalog = &mut self.session.catalog.borrow_mut();
        catalog.retain(|log| cut.logs.contains_key(&log) || cut.missing.contains(&log));
        let mut behind = Behind::from_iter(
            cut.missing.iter().map(|&log| (log, "it has no leader, or has failed".into())),
        );
        let mut orders = BTreeMap::<_, Parts>::new();
        for (&log, (node, state)) in &cut.logs {
            match catalog.plan(log, state) {
                Ok(parts) if parts.is_empty() => {}
                Ok(parts) => orders.entry(*node).or_default().extend(parts),
                Err(reason) => _ = behind.insert(log, reason.into()),
            }
        }
        (orders, behind)
    }

    /// Returns the logs that the node has failed to read.
    async fn upload(
        &self,
        node: NodeId,
        parts: Parts,
        arrival: Arrival,
        loads: u32,
    ) -> Result<Behind, BackupError> {
        let (session, mut behind, mut parts) =
            (self.session, Behind::new(), parts.into_iter().peekable());
        while parts.peek().is_some() {
            let (mut chosen, mut bytes) = (Vec::new(), 0);
            while let Some((part, part_bytes)) = parts.next_if(|_| bytes < OBJECT_BYTES) {
                chosen.push(part);
                bytes += part_bytes;
            }
            let uploaded = session.upload(node, chosen, arrival, false).await?;
            if loads != session.loads.get() {
                session.retire(uploaded.object.id);
                break;
            }
            let catalog = &mut session.catalog.borrow_mut();
            let rank = catalog.next_rank();
            catalog.insert(rank, uploaded.object, uploaded.extents);
            behind.extend(uploaded.unread.into_iter().map(|(key, reason)| (key.log, reason)));
        }
        Ok(behind)
    }

    /// Writes a restore point, if that is consistent and differs from the last.
    async fn publish(
        &mut self,
        cut: &Cut,
        behind: &Behind,
        is_claimed: bool,
    ) -> Result<(), BackupError> {
        let (session, last) = (self.session, self.point.as_ref().expect("a round has read it"));
        let (objects, dropped) = {
            let catalog = session.catalog.borrow();
            (Vec::from_iter(catalog.objects()), catalog.dropped.len())
        };
        self.await_metadata(cut.catalog_version).await?;
        // A log that is left as it was could lack its part of a transaction.
        let is_consistent =
            behind.is_empty() || cut.transaction_records == last.transaction_records;
        if !is_consistent
            || (objects == last.objects
                && behind.keys().eq(&last.behind)
                && !self.is_point_in_doubt)
        {
            let is_unnamed = |id: &mut ObjectId| {
                !self.is_point_in_doubt && last.objects.iter().all(|it| it.id != *id)
            };
            session
                .catalog
                .borrow_mut()
                .dropped
                .extract_if(.., is_unnamed)
                .for_each(|it| session.retire(it));
            return Ok(());
        }
        let behind = behind.keys().copied().collect();
        let point = Point {
            owner: session.own,
            unix_ms: cut.unix_ms,
            behind,
            transaction_records: cut.transaction_records,
            objects,
        };
        if !is_claimed {
            Ownership(session.bucket).claim().await?;
        }
        let mut is_overtaken = false;
        let replace = async |bytes: Option<&[u8]>| {
            let found = decode_point(session.bucket, bytes)?.unwrap_or_else(|_| last.clone());
            if found.owner > session.own && !session.bucket.is_shared() {
                return Err(Ownership(session.bucket).behind(POINT_KEY));
            }
            is_overtaken =
                found.owner > session.own || (found.owner != session.own && found != *last);
            Ok((!is_overtaken).then(|| point.encode()))
        };
        self.is_point_in_doubt = true;
        session.bucket.update(POINT_KEY, replace).await?;
        if is_overtaken {
            self.point = None;
            return Err(BackupError::Overtaken);
        }
        let copy = async |bytes: Option<&[u8]>| {
            let is_newer =
                decode_point(session.bucket, bytes)?.is_ok_and(|it| it.owner > session.own);
            Ok((!is_newer).then(|| point.encode()))
        };
        session.bucket.update(POINT_KEYS[1], copy).await?;
        (self.point, self.is_point_in_doubt) = (Some(point), false);
        session.catalog.borrow_mut().dropped.drain(..dropped).for_each(|it| session.retire(it));
        if !session.has_taken_over.get() {
            self.retire_orphans().await?;
            session.has_taken_over.set(true);
        }
        Ok(())
    }

    /// A restore needs the topic of each of the point's logs.
    async fn await_metadata(&self, version: u64) -> Result<(), BackupError> {
        for pause in MIRROR_PAUSES {
            if self.session.shared.unmirrored_version.load(Relaxed) > version {
                return Ok(());
            }
            self.session.nodes.sleep(pause).await?;
        }
        Err(BackupError::Metadata)
    }

    /// No restore point can come to name what earlier owners have left, now that the point is this one's.
    async fn retire_orphans(&self) -> Result<(), BackupError> {
        let session = self.session;
        session.bucket.perform(BACKUP_KEY, ObjectOp::Abandon).await?;
        let present = session.bucket.list(BACKUP_KEY).await?;
        let named =
            BTreeSet::from_iter(self.point.iter().flat_map(|it| &it.objects).map(|it| it.id));
        let is_orphan = |it: &ObjectId| it.owner <= session.own && !named.contains(it);
        present
            .iter()
            .filter_map(|it| ObjectId::parse(&it.name))
            .filter(is_orphan)
            .for_each(|it| session.retire(it));
        Ok(())
    }

    /// Of one node at a time.
    fn plan_refresh(&self, cut: &Cut, arrival: Arrival) {
        let session = self.session;
        if !session.has_taken_over.get()
            || session.refresh.borrow().is_some()
            || session.is_refreshing.get()
        {
            return;
        }
        let (catalog, mut chosen) = (&mut session.catalog.borrow_mut(), None);
        let mut parts = Parts::new();
        for (&log, (node, state)) in &cut.logs {
            if chosen.is_none_or(|it| it == *node)
                && parts.iter().map(|it| it.1).sum::<u64>() < OBJECT_BYTES
            {
                parts.extend(catalog.plan_refresh(log, state));
                chosen = Some(*node).filter(|_| !parts.is_empty());
            }
        }
        session.refresh.replace(chosen.map(|node| Refresh {
            rank: catalog.next_rank(),
            node,
            arrival,
            parts,
        }));
    }

    async fn explain(&self, log: LogId, reason: String) -> BackupError {
        match self
            .session
            .nodes
            .look(move |it| {
                it.stored_topics()
                    .find(|it| it.stored.logs.contains(&log))
                    .map(|it| it.stored.name.clone())
            })
            .await
        {
            Ok(topic) => BackupError::Behind(format!(
                "a log of topic {} is left out, since {reason}",
                topic.unwrap_or_default()
            )),
            Err(error) => error,
        }
    }
}
