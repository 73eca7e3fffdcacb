//! A request as its handler gets it: the body to decode, and the memory that the handler keeps.

use std::cell::Cell;
use std::ops::Range;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::Decodable;

use super::Kafka;
use super::error::Refusal;
use super::wire::guard::Layout;
use super::wire::{ELEMENT_BYTES, Malformed};
use crate::base::limits::RECEIVE_BYTES;
use crate::io::Slice;
use crate::net::{Context, ProtocolError};
use crate::quota::{Key, Rate};

pub struct Request<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub body: Slice,
    kept_bytes: Cell<usize>,
    retry_after_ms: Cell<u32>,
}

impl<'a> Request<'a> {
    pub fn new(version: i16, client_id: &'a str, body: Slice) -> Self {
        Self { version, client_id, body, kept_bytes: Cell::new(0), retry_after_ms: Cell::new(0) }
    }

    /// About how much memory its handler holds on to, once that has begun.
    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes.get()
    }

    pub fn retry_after_ms(&self) -> u32 {
        self.retry_after_ms.get()
    }

    /// Charges partitions that are to be created or deleted to `controller_mutation_rate`. As KIP-599 says,
    /// a version before `first_refusable` is never refused, and has its connection muted instead.
    pub fn admit_mutations(
        &self,
        partitions: usize,
        first_refusable: i16,
        context: &Context,
    ) -> Result<(), Refusal> {
        let (quotas, now) = (&context.client.quotas, context.now.moment);
        if self.version < first_refusable {
            quotas.charge(Rate::Mutations, partitions as f64, now);
            return Ok(());
        }
        quotas.admit(Rate::Mutations, partitions as f64, now).map_err(|debt| {
            self.retry_after_ms.set(debt.as_micros().div_ceil(1000) as u32);
            let message = format!("the quota {} is used up for now", Key::Rate(Rate::Mutations));
            Refusal::new(Code::ThrottlingQuotaExceeded, message)
        })
    }

    /// The only way to `kafka-protocol`'s decoders, which trust the counts that they read.
    pub fn decode<T: Decodable>(&self, layout: &Layout, kafka: &Kafka) -> Result<T, ProtocolError> {
        let elements = layout.check(&self.body, self.version, kafka.max_elements())?;
        self.admit(elements, kafka)?;
        Ok(T::decode(&mut &*self.body, self.version)?)
    }

    /// Refuses too many elements. It assumes that a copy of the whole body is kept with them.
    #[inline]
    pub fn admit(&self, elements: usize, kafka: &Kafka) -> Result<(), Malformed> {
        let limit = kafka.max_elements();
        self.kept_bytes.set(elements * ELEMENT_BYTES + self.body.len());
        if elements <= limit { Ok(()) } else { Err(Malformed::TooManyElements { limit }) }
    }

    /// Says that the memory which the handler keeps is charged elsewhere. Such a request may wait
    /// for other clients, and must not keep their requests from starting. A large one keeps its buffer for
    /// as long as the result is kept, which should be until the charge has been made.
    pub fn hand_over(&self) -> Option<Slice> {
        self.kept_bytes.set(0);
        (self.body.len() > RECEIVE_BYTES).then(|| self.body.clone())
    }

    /// Says that its handler holds on to this much more.
    #[inline]
    pub fn keep(&self, bytes: usize) {
        self.kept_bytes.update(|kept| kept + bytes);
    }

    /// Part of the body, which stays in its buffer and so is paid for there.
    #[inline]
    pub fn lend(&self, range: Range<usize>) -> Slice {
        self.kept_bytes.update(|bytes| bytes - range.len());
        self.body.slice(range)
    }
}
