//! A response that can be large. It is sent in pieces, as fast as the client takes them.
//!
//! A frame starts with its size, so there are two passes, each in slices:
//!
//! 1. *Measure.* Take a snapshot of what the response is about, one item at a time, and count the bytes of
//!    each. If they turn out to be few, they are the reply.
//! 2. *Send.* Encode the snapshot again, a piece at a time.

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::protocol::Encodable;

use super::encoder::{Encoder, Fragments, ends_of, sequence};
use crate::base::budget::Permit;
use crate::base::units::KIB;
use crate::base::work::Work;
use crate::mail::Outcomes;
use crate::net::{Context, ProtocolError};

/// Making, encoding and dropping one of `kafka-protocol`'s values, for each byte that it encodes to.
pub const ENCODED_BYTE_WORK: Work = Work::nanos(12);
/// A response up to this size is encoded only once.
const MAX_WHOLE_BYTES: usize = 32 * KIB;
/// It leaves room for the header within the 31 bits of a frame's size.
const MAX_BYTES: usize = i32::MAX as usize - KIB;
/// About what a snapshot holds for a fragment beyond its bytes, if it is a copy.
const FRAGMENT_BYTES: usize = 96;

/// Adds an item to the snapshot, and returns its fragments. `None` when there is no further one.
type Grow = Box<dyn FnMut(&mut Outcomes, &Context) -> Option<Fragments>>;
/// What comes before and after so many items, in a version.
type Ends = Rc<dyn Fn(usize, i16) -> Result<[Vec<u8>; 2], ProtocolError>>;

enum Pass {
    /// With what is left of the latest item.
    Measure(Option<Fragments>),
    Measured,
    Send(Fragments),
}

pub struct Streamed {
    version: i16,
    grow: Grow,
    describe: Rc<dyn Fn(usize) -> Fragments>,
    ends: Ends,
    item_bytes: usize,
    pass: Pass,
    items: usize,
    fragments: usize,
    largest_fragment_bytes: usize,
    /// The size of the items. From the second pass on, of what is left to send.
    bytes: usize,
    /// All the items' bytes, for as long as they are few.
    encoded: Vec<u8>,
    /// For a snapshot that is a copy of the broker's state.
    report: Option<Permit>,
    /// The snapshot may be all that keeps its bytes in memory, so the lane pays for them.
    is_copy: bool,
    pub(super) is_vital: bool,
}

impl Streamed {
    /// A response that is mostly one array, with an element for each item that `next` gives.
    pub fn array<T: 'static, E: Default + 'static, R: Encodable>(
        version: i16,
        next: impl FnMut(&mut Outcomes, &Context) -> Option<T> + 'static,
        describe: impl Fn(&T) -> Encoder<E> + 'static,
        around: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        let ends = Rc::new(move |count, version| ends_of(&around, count, version));
        Self::new(version, next, describe, ends)
    }

    /// Like [`Self::array`], where `resolve` makes an item of each of `asked`.
    pub fn array_of<A, T: 'static, E: Default + 'static, R: Encodable>(
        version: i16,
        asked: impl IntoIterator<Item = A, IntoIter: 'static>,
        mut resolve: impl FnMut(A, &mut Outcomes, &Context) -> T + 'static,
        describe: impl Fn(&T) -> Encoder<E> + 'static,
        around: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        let mut asked = asked.into_iter();
        let next = move |outcomes: &mut Outcomes, context: &Context| {
            Some(resolve(asked.next()?, outcomes, context))
        };
        Self::array(version, next, describe, around)
    }

    /// A response about one item.
    pub fn single<T: 'static, R: 'static>(
        version: i16,
        resolve: impl FnOnce(&mut Outcomes, &Context) -> T + 'static,
        describe: impl Fn(&T) -> Encoder<R> + 'static,
    ) -> Self {
        let mut resolve = Some(resolve);
        let next = move |outcomes: &mut Outcomes, context: &Context| {
            Some(resolve.take()?(outcomes, context))
        };
        Self::new(version, next, describe, Rc::new(|_, _| Ok(Default::default())))
    }

    fn new<T: 'static, E: 'static>(
        version: i16,
        mut next: impl FnMut(&mut Outcomes, &Context) -> Option<T> + 'static,
        describe: impl Fn(&T) -> Encoder<E> + 'static,
        ends: Ends,
    ) -> Self {
        let snapshot = Rc::new((RefCell::new(Vec::new()), describe));
        let growing = Rc::clone(&snapshot);
        Self {
            version,
            grow: Box::new(move |outcomes, context| {
                let item = next(outcomes, context)?;
                Some(growing.1(growing.0.borrow_mut().push_mut(item)).0)
            }),
            describe: Rc::new(move |index| snapshot.1(&snapshot.0.borrow()[index]).0),
            ends,
            item_bytes: size_of::<T>(),
            pass: Pass::Measure(None),
            items: 0,
            fragments: 0,
            largest_fragment_bytes: 0,
            bytes: 0,
            encoded: Vec::new(),
            report: None,
            is_copy: false,
            is_vital: false,
        }
    }

    /// Has the snapshot charged to `permit`, for as much as it turns out to take.
    pub fn charged_to(self, permit: Permit) -> Self {
        Self { report: Some(permit), ..self }
    }

    /// For a snapshot that shares its bytes with state that may be replaced meanwhile.
    pub fn charged_to_lane(self) -> Self {
        Self { is_copy: true, ..self }
    }

    /// For a response that is nearly always small, and must not wait for others' large ones.
    pub fn vital(self) -> Self {
        Self { is_vital: true, ..self }
    }

    pub fn is_measured(&self) -> bool {
        !matches!(self.pass, Pass::Measure(_))
    }

    pub fn unsent_bytes(&self) -> usize {
        self.bytes
    }

    /// Does a slice of the first pass, and returns whether that is complete.
    pub fn measure(
        &mut self,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        let charged_bytes = self.lane_bytes();
        while context.work < Work::SLICE
            && let Pass::Measure(current) = &mut self.pass
        {
            let is_new = current.is_none();
            let Some(mut fragments) = current.take().or_else(|| (self.grow)(outcomes, context))
            else {
                self.end_measuring(outcomes);
                break;
            };
            let before = self.encoded.len();
            *current = fragments(self.version, &mut self.encoded)?.then_some(fragments);
            let bytes = self.encoded.len() - before;
            self.items += usize::from(is_new);
            (self.fragments, self.bytes) = (self.fragments + 1, self.bytes + bytes);
            self.largest_fragment_bytes = self.largest_fragment_bytes.max(bytes);
            context.work += ENCODED_BYTE_WORK * bytes;
            if self.bytes > MAX_WHOLE_BYTES {
                self.encoded.clear();
            }
        }
        if self.bytes > MAX_WHOLE_BYTES {
            self.encoded.shrink_to(MAX_WHOLE_BYTES);
        }
        context.kept_bytes += self.lane_bytes() - charged_bytes;
        Ok(self.is_measured())
    }

    /// Appends the next piece of a response that has been measured.
    pub fn send(&mut self, context: &mut Context, out: &mut Vec<u8>) -> Result<(), ProtocolError> {
        if let Pass::Measured = self.pass {
            let ends = (self.ends)(self.items, self.version)?;
            if self.bytes <= MAX_WHOLE_BYTES {
                [&ends[0], &self.encoded, &ends[1]].into_iter().for_each(|it| out.extend(it));
                self.bytes = 0;
                return Ok(());
            }
            self.bytes += ends[0].len() + ends[1].len();
            if self.bytes > MAX_BYTES {
                return Err(format!("a reply of {} bytes does not fit a frame", self.bytes).into());
            }
            let describe = Rc::clone(&self.describe);
            let ends = move |_| Ok(ends.clone());
            self.pass = Pass::Send(sequence(ends, self.items, move |index| describe(index)));
        }
        let Pass::Send(fragments) = &mut self.pass else {
            unreachable!("a response is sent only once it is measured")
        };
        loop {
            let before = out.len();
            let has_more = fragments(self.version, out)?;
            let left = self.bytes.checked_sub(out.len() - before).filter(|&it| has_more || it == 0);
            self.bytes = left.ok_or("a response differs from its measure")?;
            context.work += ENCODED_BYTE_WORK * (out.len() - before);
            if self.bytes == 0 || context.work >= Work::SLICE {
                return Ok(());
            }
        }
    }

    fn end_measuring(&mut self, outcomes: &mut Outcomes) {
        // What the request and its outcomes have left is not needed for the second pass.
        self.pass = Pass::Measured;
        self.grow = Box::new(|_, _| None);
        outcomes.reset(0);
        self.encoded.shrink_to_fit();
        if let Some(permit) = &mut self.report {
            permit.resize(self.bytes + self.fragments * FRAGMENT_BYTES);
        }
    }

    /// The list of items, which has up to twice their size, and a fragment as a value and as bytes.
    fn lane_bytes(&self) -> usize {
        let kept_bytes = if self.is_copy { self.bytes } else { self.bytes.min(MAX_WHOLE_BYTES) };
        2 * (self.items * self.item_bytes + self.largest_fragment_bytes) + kept_bytes
    }
}
