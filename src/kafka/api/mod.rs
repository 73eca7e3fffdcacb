//! The requests that are served. One table is behind both dispatch and ApiVersions.

pub mod api_versions;
mod create_topics;
mod delete_records;
mod delete_topics;
pub mod fetch;
mod find_coordinator;
pub mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
pub mod produce;
mod stages;

use std::cell::Cell;
use std::ops::{Range, RangeInclusive};

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::pending::Pending;
use super::wire::guard::{self, Layout};
use super::wire::{self, Malformed};
use super::{ELEMENT_BYTES, Kafka};
use crate::io::Slice;
use crate::shard::{Context, Violation};

type Begin = fn(&mut Kafka, &Request, &mut Context) -> Result<Pending, Violation>;

pub struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub first_flexible: i16,
    pub begin: Begin,
}

const fn guarded(key: ApiKey, layout: Layout, begin: Begin) -> Api {
    Api { key: key as i16, versions: layout.versions, first_flexible: layout.first_flexible, begin }
}

static APIS: &[Api] = &[
    Api {
        key: ApiKey::Produce as i16,
        versions: wire::produce::VERSIONS,
        first_flexible: wire::produce::FIRST_FLEXIBLE,
        begin: produce::begin,
    },
    Api {
        key: ApiKey::Fetch as i16,
        versions: wire::fetch::VERSIONS,
        first_flexible: wire::fetch::FIRST_FLEXIBLE,
        begin: fetch::begin,
    },
    guarded(ApiKey::ListOffsets, guard::LIST_OFFSETS, list_offsets::begin),
    guarded(ApiKey::Metadata, guard::METADATA, metadata::begin),
    guarded(ApiKey::OffsetCommit, guard::OFFSET_COMMIT, offset_commit::begin),
    guarded(ApiKey::OffsetFetch, guard::OFFSET_FETCH, offset_fetch::begin),
    guarded(ApiKey::FindCoordinator, guard::FIND_COORDINATOR, find_coordinator::begin),
    guarded(ApiKey::ApiVersions, guard::API_VERSIONS, api_versions::begin),
    guarded(ApiKey::CreateTopics, guard::CREATE_TOPICS, create_topics::begin),
    guarded(ApiKey::DeleteTopics, guard::DELETE_TOPICS, delete_topics::begin),
    guarded(ApiKey::DeleteRecords, guard::DELETE_RECORDS, delete_records::begin),
    guarded(ApiKey::InitProducerId, guard::INIT_PRODUCER_ID, init_producer_id::begin),
    Api { key: wire::stages::KEY, versions: 0..=0, first_flexible: i16::MAX, begin: stages::begin },
];

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key == key)
}

pub struct Request {
    version: i16,
    body: Slice,
    kept_bytes: Cell<usize>,
}

impl Request {
    pub fn new(version: i16, body: Slice) -> Self {
        Self { version, body, kept_bytes: Cell::new(0) }
    }

    /// About how much memory its handler holds on to, once that has begun.
    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes.get()
    }

    /// The only way to `kafka-protocol`'s decoders, which trust the counts that they read.
    fn decode<T: Decodable>(&self, layout: &Layout, kafka: &Kafka) -> Result<T, Violation> {
        let elements = layout.check(&self.body, self.version, kafka.max_elements())?;
        self.admit(elements, kafka)?;
        Ok(T::decode(&mut &*self.body, self.version)?)
    }

    /// Refuses too many elements. It assumes that a copy of the whole body is kept with them.
    fn admit(&self, elements: usize, kafka: &Kafka) -> Result<(), Malformed> {
        let limit = kafka.max_elements();
        self.kept_bytes.set(elements * ELEMENT_BYTES + self.body.len());
        if elements <= limit { Ok(()) } else { Err(Malformed::TooManyElements { limit }) }
    }

    /// Part of the body, which stays in its buffer and so is paid for there.
    fn lend(&self, range: Range<usize>) -> Slice {
        self.kept_bytes.update(|bytes| bytes - range.len());
        self.body.slice(range)
    }
}

/// The values that occur more than once.
fn repeated<T: Ord>(values: impl IntoIterator<Item = T>) -> std::collections::BTreeSet<T> {
    let mut seen = std::collections::BTreeSet::new();
    values.into_iter().filter_map(|value| seen.replace(value)).collect()
}
