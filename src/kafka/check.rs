//! Checks the batches of a produce, without making a turn long.
//!
//! Most requests are checked at once. Of one that would take longer, the remaining batches go to a
//! [`LongCheck`]. The parser pulls its bytes from a decompressor, in the middle of a record if need be, so
//! that check runs on a stack of its own and is suspended between two pieces of decompressed bytes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use kafka_protocol::ResponseError as Code;

use super::error::Refusal;
use crate::base::ids::LogId;
use crate::base::limits::Limits;
use crate::base::units::KIB;
use crate::base::work::Work;
use crate::format::batch::{
    BatchHeader, Codec, MAX_DECOMPRESSED_BYTES, RecordFacts, Term, Terms, Validator,
};
use crate::io::Slice;
use crate::meta::{Settings, Topic};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// The bytes that a reply takes to name one invalid record. However well a batch compresses, its errors
/// are no larger than the batch.
const RECORD_ERROR_BYTES: usize = 6;
/// A request is checked at once for as long as it is expected to stay below this.
const QUICK_WORK: Work = Work::micros(200);
/// The most that a batch may expand to in a quick check, and by how much one is expected to.
const QUICK_BYTES: usize = 256 * KIB;
const EXPECTED_RATIO: usize = 6;
const RECORD_WORK: Work = Work::nanos(10);

pub type Checked = Result<(BatchHeader, Terms), Refusal>;

/// What the batches of one request share.
#[derive(Clone, Copy)]
pub struct RequestState {
    version: i16,
    now_ms: i64,
    term_room: usize,
    expanded_bytes: usize,
}

/// A batch that is left for a long check.
pub struct Unchecked {
    pub records: Slice,
    pub log: LogId,
    pub topic: Arc<Topic>,
}

/// What the shard's one long check uses, and leaves for the next.
type Spare = Rc<Cell<Option<(Validator, DefaultStack)>>>;

pub struct Checker {
    quick: Validator,
    spare: Spare,
    window_bytes: usize,
    term_limit: usize,
}

impl Checker {
    pub fn new(limits: &Limits) -> Self {
        Self {
            quick: Validator::with_total(QUICK_BYTES),
            spare: Spare::default(),
            window_bytes: limits.window_bytes,
            term_limit: (limits.call_bytes / 4 / size_of::<Term>()).min(limits.keys_per_file),
        }
    }

    /// The limits set the long check's memory aside.
    pub fn memory_bytes(&self) -> usize {
        self.quick.memory_bytes()
    }

    pub fn begin_request(&self, version: i16, now_ms: i64) -> RequestState {
        RequestState { version, now_ms, term_room: self.term_limit, expanded_bytes: 0 }
    }

    /// `None` if it takes a long check to tell. `work` is the request's so far.
    pub fn check_quickly(
        &mut self,
        request: &mut RequestState,
        records: &[u8],
        target: (LogId, &Settings),
        work: &mut Work,
    ) -> Option<Checked> {
        let (codec, record_count) = shape(records);
        let certain = Work::of_copying(records.len()) + RECORD_WORK * record_count;
        if *work + certain + work_of(codec, records.len() * EXPECTED_RATIO) > QUICK_WORK {
            return None;
        }
        let before = *request;
        let checked = request.check(&mut self.quick, records, target, &|_| {});
        *work += work_of(codec, request.expanded_bytes - before.expanded_bytes);
        *work += certain;
        // It may only have met the quick check's own limit.
        if checked.is_err() && codec != Codec::None {
            *request = before;
            return None;
        }
        Some(checked)
    }

    pub fn check_slowly(&self, request: RequestState, batches: Vec<Unchecked>) -> LongCheck {
        let (spare, window_bytes) = (Rc::clone(&self.spare), self.window_bytes);
        LongCheck { request, batches, spare, window_bytes, running: None }
    }
}

/// It yields the work of each slice, and returns that of the last with the results and its validator.
type Running = Coroutine<(), Work, (Vec<Checked>, Validator, Work)>;

pub struct LongCheck {
    request: RequestState,
    batches: Vec<Unchecked>,
    spare: Spare,
    window_bytes: usize,
    /// It takes no stack and no validator until its first slice.
    running: Option<Running>,
}

impl LongCheck {
    /// Does a slice. After the last, it returns the result for each batch.
    pub fn proceed(&mut self, work: &mut Work) -> std::io::Result<Option<Vec<Checked>>> {
        let mut running = self.running.take().map_or_else(|| self.start(), Ok)?;
        match running.resume(()) {
            CoroutineResult::Yield(slice) => {
                *work += slice;
                self.running = Some(running);
                Ok(None)
            }
            CoroutineResult::Return((checked, validator, slice)) => {
                *work += slice;
                self.spare.set(Some((validator, running.into_stack())));
                Ok(Some(checked))
            }
        }
    }

    fn start(&mut self) -> std::io::Result<Running> {
        const STACK_BYTES: usize = 1024 * KIB;
        let (mut validator, stack) = match self.spare.take() {
            Some(spare) => spare,
            None => (Validator::with_window(self.window_bytes), DefaultStack::new(STACK_BYTES)?),
        };
        let (mut request, batches) = (self.request, std::mem::take(&mut self.batches));
        Ok(Coroutine::with_stack(stack, move |yielder: &Yielder<(), Work>, ()| {
            let slice = Cell::new(Work::default());
            let spend = |work| {
                slice.set(slice.get() + work);
                if slice.get() >= Work::SLICE {
                    yielder.suspend(slice.take());
                }
            };
            let checked = batches.iter().map(|Unchecked { records, log, topic }| {
                let (codec, record_count) = shape(records);
                let on_piece = |bytes| spend(work_of(codec, bytes));
                let checked =
                    request.check(&mut validator, records, (*log, &topic.settings), &on_piece);
                spend(Work::of_copying(records.len()) + RECORD_WORK * record_count);
                checked
            });
            (checked.collect(), validator, slice.get())
        }))
    }
}

/// A batch's codec and about how many records it has. The check itself refuses a header that is wrong.
fn shape(records: &[u8]) -> (Codec, usize) {
    let header = BatchHeader::parse(records).ok();
    let codec = header.and_then(|it| it.codec().ok()).unwrap_or(Codec::None);
    (codec, header.map_or(0, |it| it.record_count as usize).min(records.len()))
}

fn work_of(codec: Codec, expanded_bytes: usize) -> Work {
    match codec {
        Codec::None => Work::default(),
        Codec::Gzip => Work::nanos(2 * expanded_bytes as u64),
        Codec::Zstd => Work::nanos(expanded_bytes as u64),
        Codec::Snappy | Codec::Lz4 => Work::nanos(expanded_bytes as u64 / 2),
    }
}

impl RequestState {
    fn check(
        &mut self,
        validator: &mut Validator,
        records: &[u8],
        (log, settings): (LogId, &Settings),
        on_piece: &dyn Fn(usize),
    ) -> Checked {
        let max_bytes = settings.max_batch_bytes;
        if self.expanded_bytes >= MAX_DECOMPRESSED_BYTES {
            return Err(Refusal::new(
                Code::MessageTooLarge,
                "the request decompresses to too much",
            ));
        } else if records.len() > max_bytes {
            let message = format!(
                "the batch has {} bytes, and max.message.bytes is {max_bytes}",
                records.len()
            );
            return Err(Refusal::new(Code::MessageTooLarge, message));
        }
        let expanded_before = validator.expanded_bytes();
        let checked =
            validator.validate_with(records, (log, &settings.index), self.term_room, on_piece);
        let checked = checked.map_err(Refusal::from).and_then(|(header, terms)| {
            if self.version < FIRST_VERSION_WITH_ZSTD && header.codec()? == Codec::Zstd {
                let message = "zstd needs Produce v7 or later";
                return Err(Refusal::new(Code::UnsupportedCompressionType, message));
            }
            check_records(validator, records, settings, self.now_ms, on_piece)?;
            self.term_room = self.term_room.saturating_sub(terms.list.as_ref().map_or(0, Vec::len));
            Ok((header, terms))
        });
        self.expanded_bytes += validator.expanded_bytes() - expanded_before;
        checked
    }
}

/// Holds the batch that `validator` passed last to its topic's rules for keys and times.
fn check_records(
    validator: &mut Validator,
    records: &[u8],
    settings: &Settings,
    now_ms: i64,
    on_piece: &dyn Fn(usize),
) -> Result<(), Refusal> {
    let times_ms = settings.allowed_times_ms(now_ms);
    let is_allowed =
        |it: RecordFacts| it.is_within(&times_ms) && (it.has_keys || !settings.compacts);
    if is_allowed(validator.facts) {
        return Ok(());
    }
    let refusal = if validator.facts.is_within(&times_ms) {
        Refusal::new(Code::InvalidRecord, "a record for a compacted topic needs a key")
    } else {
        let message = format!(
            "a record's time is further from the broker's, {now_ms}, than \
             message.timestamp.before.max.ms or message.timestamp.after.max.ms allows"
        );
        Refusal::new(Code::InvalidTimestamp, message)
    };
    Err(refusal.with_record_errors(validator.bad_records(
        records,
        records.len() / RECORD_ERROR_BYTES,
        is_allowed,
        on_piece,
    )?))
}
