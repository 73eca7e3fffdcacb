//! Saves a container's live set, and then gives back the space of the entries that it does not name.
//!
//! What lies before the first needed entry is trimmed, which copies nothing, and is all that a queue
//! needs. The log is compacted only once it is more than half dead, so each byte that is written is copied
//! about once at most.
//!
//! The live set is saved after about 4 MiB of changes, and opening a container replays what
//! follows.

use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::container::Container;
use super::{Core, Origin};
use crate::base::ids::LogId;
use crate::base::position::Offset;
use crate::format::mirrored::LIVE_SET_FILES;
use crate::io::Script;
use crate::replica::{Isolation, Request, RetainSet};
use crate::store::{Error, Result};

/// The least time between two saves. With the write rate, it bounds what a start has to replay.
const GAP: Duration = Duration::from_millis(250);
/// How often it looks at a log that is still mostly dead, or whose maintenance has failed.
const RETRY: Duration = Duration::from_secs(2);

impl Core {
    pub(super) fn maintain_if_due(self: &Rc<Self>, container: &Rc<Container>) {
        if self.is_due(container) {
            self.maintain(container);
        }
    }

    pub(super) fn maintain(self: &Rc<Self>, container: &Rc<Container>) {
        if !replace(&mut container.state.borrow_mut().schedule.is_scheduled, true) {
            let (core, container) = (Rc::clone(self), Rc::clone(container));
            self.background.borrow_mut().push(Box::pin(async move {
                core.poll_maintenance(&container).await;
                Origin::Background
            }));
        }
    }

    pub(super) async fn save(&self, log: LogId, live_set: Vec<u8>) -> Result<()> {
        let saved = self.client.on_files(log, async move |files| {
            let mut script = Script::default();
            script.replace_each(&files.directory(), &LIVE_SET_FILES, &live_set);
            drop(live_set);
            files.run(script).await
        });
        saved.await.map_err(Error::of_files)
    }

    /// A large live set is saved less often, so that saving stays a small part of all writing.
    fn is_due(&self, container: &Container) -> bool {
        let schedule = &container.state.borrow().schedule;
        schedule.unsaved_bytes >= self.tuning.unsaved_bytes + 4 * schedule.live_set_bytes
    }

    async fn poll_maintenance(&self, container: &Container) {
        let mut is_failing = false;
        while container.check().is_ok() {
            let outcome = self.reclaim(container).await;
            if let Err(error) = &outcome
                && !is_failing
                && !matches!(error, Error::Dropped)
            {
                tracing::error!(
                    "{} keeps its dead entries for now: {error}",
                    container.topic.stored.name
                );
            }
            is_failing = outcome.is_err();
            let is_compact = matches!(outcome, Ok(true));
            self.client.sleep(if is_compact { GAP } else { RETRY }).await;
            if is_compact && !self.is_due(container) {
                break;
            }
        }
        container.state.borrow_mut().schedule.is_scheduled = false;
    }

    /// Returns whether the log is no larger than its live entries call for.
    async fn reclaim(&self, container: &Container) -> Result<bool> {
        let (client, route) = (&self.client, container.route);
        let (alone, quiet) = (self.registry.lock().await, container.gate.write().await);
        container.check()?;
        let synced = container.sync(client);
        let (mut live_set, (needed, needed_weight)) = {
            let state = &mut *container.state.borrow_mut();
            state.live_set.live.optimize();
            state.free.optimize();
            let set_bytes = state.live_set.live.serialized_size();
            state.schedule.permit.resize(3 * set_bytes + state.free.serialized_size());
            (state.schedule.unsaved_bytes, state.schedule.live_set_bytes) = (0, set_bytes as u64);
            (state.live_set.clone(), state.needed())
        };
        drop(quiet);

        live_set.end = synced.await?;
        let (end, live_weight) = (live_set.end, live_set.weight);
        if end != container.state.borrow().schedule.saved_end {
            self.save(route.log, live_set.encode(route.log)).await?;
            container.state.borrow_mut().schedule.saved_end = end;
        }
        drop((live_set, alone));

        let first = needed.min().unwrap_or(end);
        client
            .ask_log(route, Request::trim(Some(Offset(first as i64))))
            .await
            .map_err(Error::of_log)?;
        let bytes_from = async |offset| {
            Ok(client
                .probe(route, offset, Isolation::Uncommitted)
                .await
                .map_err(Error::of_log)?
                .bytes)
        };
        let later_bytes = bytes_from(end).await?;
        let stored_bytes = bytes_from(first).await?.saturating_sub(later_bytes);
        // The last segment cannot be compacted.
        let limit_bytes = |weight| 2 * weight + 2 * container.topic.settings.segment_bytes(1);
        if stored_bytes > limit_bytes(needed_weight) {
            let retain_set = RetainSet { before: Offset(end as i64), keeps: Arc::new(needed) };
            client.ask_log(route, Request::retain(retain_set)).await.map_err(Error::of_log)?;
        }
        Ok(stored_bytes <= limit_bytes(live_weight))
    }
}
