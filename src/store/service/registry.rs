//! Creates, loads and drops containers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::Core;
use super::container::{Container, Fault};
use super::records::{bytes_of, each_record};
use super::schedule::Schedule;
use crate::base::ids::{LogFile, Route, TopicId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::mirrored::{LIVE_SET_FILES, MISSING, Mirrored};
use crate::format::store::{Kind, LiveSet};
use crate::job::Files;
use crate::meta::{Command, NewTopic, Topic};
use crate::partition::LogError;
use crate::replica::Isolation;
use crate::storage::Failure;
use crate::storage::recovery::judge_mirrored;
use crate::store::{Error, Result};

const READ_BYTES: usize = 256 * KIB;

impl Core {
    pub fn container_names(&self) -> Vec<(String, Kind)> {
        let catalog = self.client.catalog();
        let all = catalog.containers().keys().filter_map(|topic| Kind::split(topic));
        let mut names = Vec::from_iter(all.map(|(kind, name)| (name.to_owned(), kind)));
        names.sort_unstable();
        names
    }

    pub async fn open(self: &Rc<Self>, name: &str, kind: Kind) -> Result<TopicId> {
        if let Some(id) = self.opened(name, kind) {
            return Ok(id);
        }
        let _alone = self.registry.lock().await;
        if self.topic_of(name).is_none() {
            self.client
                .ask_meta(Command::CreateContainer(self.design(name, kind)))
                .await
                .map_err(Error::of_meta)?;
        }
        let (actual, topic) = self.topic_of(name).expect("it has been published");
        let id = topic.stored.id;
        if actual != kind {
            return Err(Error::WrongKind { name: name.into(), actual });
        }
        if self.opened(name, kind).is_none() {
            let container = Rc::new(self.load(topic, kind).await?);
            self.containers.borrow_mut().insert(id, Rc::clone(&container));
            self.maintain(&container);
        }
        Ok(id)
    }

    pub async fn drop_container(&self, name: &str) -> Result<bool> {
        let _alone = self.registry.lock().await;
        let Some(id) = self.topic_of(name).map(|(_, topic)| topic.stored.id) else {
            return Ok(false);
        };
        let container = self.containers.borrow().get(&id).cloned();
        let _quiet = match &container {
            Some(container) => Some(container.gate.write().await),
            None => None,
        };
        self.client.ask_meta(Command::Delete(id)).await.map_err(Error::of_meta)?;
        self.containers.borrow_mut().remove(&id).inspect(|it| it.fail(Fault::Dropped));
        Ok(true)
    }

    pub async fn sync_all(&self) -> Result<()> {
        let containers = Vec::from_iter(self.containers.borrow().values().cloned());
        self.sync_each(containers.iter().map(|it| &**it)).await
    }

    fn topic_of(&self, name: &str) -> Option<(Kind, Arc<Topic>)> {
        let catalog = self.client.catalog();
        let of_kind =
            |kind: Kind| Some((kind, Arc::clone(catalog.containers().get(&kind.topic(name))?)));
        Kind::ALL.into_iter().find_map(of_kind)
    }

    fn opened(&self, name: &str, kind: Kind) -> Option<TopicId> {
        let id = self.client.catalog().containers().get(&kind.topic(name))?.stored.id;
        self.containers.borrow().contains_key(&id).then_some(id)
    }

    fn design(&self, name: &str, kind: Kind) -> NewTopic {
        let settings = [
            ("cleanup.policy", "compact".into()),
            ("flush.mode", "async".into()),
            ("index.keys", (kind == Kind::Map).to_string()),
            ("segment.bytes", self.tuning.segment_bytes.to_string()),
        ];
        let settings = BTreeMap::from(settings.map(|(name, value)| (name.into(), value)));
        NewTopic {
            name: kind.topic(name),
            partitions: 1,
            replication_factor: None,
            replicas: Vec::new(),
            settings,
            owner: None,
        }
    }

    async fn load(&self, topic: Arc<Topic>, kind: Kind) -> Result<Container> {
        let route = topic.route(0).expect("a topic has a partition");
        let (path, mirrored) =
            self.client.on_files(route.log, read_live_sets).await.map_err(Error::storage)?;
        let unreadable = |cause: &dyn Display| {
            Error::storage(format!("{path:?} cannot be opened: {cause}; nothing was deleted"))
        };
        if let Some((which, damage)) = mirrored.damaged_copy() {
            let path = path.with_file_name(LIVE_SET_FILES[which]);
            tracing::error!("{path:?} is made again from its other copy, because {}", damage.cause);
        }
        let copies_agree = mirrored.agree();
        let (is_new, mut live_set) = match mirrored.best() {
            Ok(live_set) => (false, live_set),
            Err(MISSING) => (true, LiveSet::default()),
            Err(damage) => return Err(unreadable(&damage.cause)),
        };
        let to_save = (is_new || !copies_agree).then(|| live_set.encode(route.log));
        let schedule = Schedule::new(live_set.end, self.sets.permit());
        let backlog = match self.client.probe(route, live_set.end, Isolation::Committed).await {
            Err(LogError::OffsetOutOfRange) => {
                return Err(unreadable(&"it is missing, or does not fit its log"));
            }
            backlog => backlog.map_err(Error::of_log)?,
        };
        if backlog.stable < backlog.end {
            return Err(Error::storage(
                "the log of transactions has failed, and a commit is undecided",
            ));
        }
        // A container has a live set before it has a record. Without that, nothing says which are dead.
        if self.replay(route, &mut live_set).await? && is_new {
            return Err(unreadable(&"it is missing"));
        }
        if let Some(bytes) = to_save {
            self.save(route.log, bytes).await?;
        }
        live_set.live -= std::mem::take(&mut live_set.lost);
        Ok(Container::new(topic, route, kind, live_set, schedule))
    }

    /// Brings `live_set` up to the end of its log. Returns whether there was any record to go through.
    async fn replay(&self, route: Route, live_set: &mut LiveSet) -> Result<bool> {
        let mut has_records = false;
        while let Some(records) = self
            .client
            .read(route, live_set.end, READ_BYTES, Isolation::Committed)
            .await
            .map_err(Error::of_log)?
        {
            live_set.end = each_record(&bytes_of(&records), |batch, record| {
                has_records = true;
                // A transaction has one batch in a container.
                if records.aborted.contains(&(batch.producer_id, Offset(batch.base_offset))) {
                    return Ok(());
                }
                live_set.replay(record).map_err(|cause| {
                    Error::storage(format!("record {} cannot be read: {cause}", record.offset))
                })
            })?;
        }
        Ok(has_records)
    }
}

/// With the original's path.
async fn read_live_sets(files: &Files) -> Result<(PathBuf, Mirrored<LiveSet>), Failure> {
    let entries = files.list(files.directory()).await?;
    let mut reads = [Ok(Err(MISSING)), Ok(Err(MISSING))];
    for (which, file) in [LogFile::LiveSet, LogFile::LiveSetCopy].into_iter().enumerate() {
        if let Some(entry) = entries.iter().find(|entry| entry.name == LIVE_SET_FILES[which]) {
            let bytes = (entry.bytes as usize).max(1).next_multiple_of(BLOCK_BYTES);
            reads[which] = match files.read(file, 0, bytes).await {
                Err(Failure::Disk(error)) => Err(error),
                bytes => Ok(LiveSet::decode(files.log, &bytes?).map_err(Into::into)),
            };
        }
    }
    Ok((files.path(LogFile::LiveSet), judge_mirrored(reads)?))
}
