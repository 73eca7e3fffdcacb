//! *Terms* are what a record can be found by: its key, and the values of some of its headers.
//!
//! They are hashed while the batch is validated, so a compressed one is read only once. The hash is
//! keyed by the log's id, which no client learns, so none can make terms collide.

use std::hash::Hasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::BatchError;
use super::record::{self, Input, Parsed, Passing, Role};
use crate::base::ids::LogId;

/// The header that is always indexed.
pub const MESSAGE_ID: &str = "message-id";
/// One term, [`hash_excess`], stands for all of a record's further headers. That bounds the memory that
/// one record takes.
const MAX_HEADER_TERMS: usize = 1024;

/// Which terms are indexed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub keys: bool,
    /// Beside [`MESSAGE_ID`].
    pub headers: Option<Arc<[String]>>,
}

impl Rule {
    pub const MAX_HEADERS: usize = 16;
    pub const MAX_NAME_BYTES: usize = 255;

    pub fn header_names(&self) -> impl Iterator<Item = &[u8]> {
        let named = self.headers.iter().flat_map(|names| names.iter());
        named.map(String::as_bytes).chain([MESSAGE_ID.as_bytes()])
    }

    pub fn has_header(&self, name: &[u8]) -> bool {
        self.header_names().any(|it| it == name)
    }

    /// Whether it indexes all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.keys >= other.keys && other.header_names().all(|name| self.has_header(name))
    }
}

/// What a batch's records have, whatever the rule. A batch that has neither has no terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TermSources {
    pub has_keys: bool,
    pub has_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub hash: u64,
    pub unix_ms: i64,
    pub offset_delta: i64,
}

/// Those of one batch.
#[derive(Debug, Default)]
pub struct Terms {
    pub rule: Rule,
    pub traits: TermSources,
    /// `None` if they took too much memory, and have to be read from the log later.
    pub list: Option<Vec<Term>>,
}

impl Terms {
    pub fn memory_bytes(&self) -> usize {
        self.list.as_ref().map_or(0, Vec::capacity) * size_of::<Term>()
    }
}

#[cfg(test)]
thread_local! {
    /// Leaves so few hashes that they collide.
    pub static HASH_MASK: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) };
}

/// `name` is a header's, or empty for a key.
pub fn hash_term(log: LogId, name: &[u8], value: &[u8]) -> u64 {
    let mut hasher = begin_hash(log, name);
    hasher.write(value);
    end_hash(hasher)
}

/// The term of each record with too many indexed headers, which is a candidate for any header's value.
pub fn hash_excess(log: LogId) -> u64 {
    // Every other term has at least the length of its name.
    end_hash(SipHasher13::new_with_key(log.0.as_bytes()))
}

fn begin_hash(log: LogId, name: &[u8]) -> SipHasher13 {
    let mut hasher = SipHasher13::new_with_key(log.0.as_bytes());
    hasher.write_u8(name.len() as u8);
    hasher.write(name);
    hasher
}

fn end_hash(hasher: SipHasher13) -> u64 {
    #[cfg(test)]
    return hasher.finish() & HASH_MASK.get();
    #[cfg(not(test))]
    hasher.finish()
}

/// Gathers terms from one record after another.
pub(super) struct TermCollector<'a> {
    log: LogId,
    rule: &'a Rule,
    limit: usize,
    traits: TermSources,
    pub terms: Vec<Term>,
    has_overflowed: bool,
}

impl<'a> TermCollector<'a> {
    pub fn new(log: LogId, rule: &'a Rule, limit: usize) -> Self {
        Self {
            log,
            rule,
            limit,
            traits: TermSources::default(),
            terms: Vec::new(),
            has_overflowed: false,
        }
    }

    /// Parses the next record. `time_of` takes its timestamp's delta.
    #[inline(always)]
    pub fn record(
        &mut self,
        input: &mut impl Passing,
        time_of: impl Fn(i64) -> i64,
    ) -> Result<Parsed<()>, BatchError> {
        let first = self.terms.len();
        let mut hashing = Hashing { input, collector: self, header: None, header_terms: 0 };
        let record = record::parse(&mut hashing, |(), _| {})?;
        for term in &mut self.terms[first..] {
            (term.unix_ms, term.offset_delta) =
                (time_of(record.timestamp_delta), record.offset_delta.into());
        }
        if self.terms.len() > self.limit {
            (self.terms, self.has_overflowed) = (Vec::new(), true);
        }
        Ok(record)
    }

    pub fn finish(self) -> Terms {
        let list = (!self.has_overflowed).then_some(self.terms);
        Terms { rule: self.rule.clone(), traits: self.traits, list }
    }
}

/// One record, as it goes by.
struct Hashing<'a, 'r, I> {
    input: &'a mut I,
    collector: &'a mut TermCollector<'r>,
    /// The name of the header whose value comes next, if that is indexed.
    header: Option<&'r [u8]>,
    header_terms: usize,
}

impl<'r, I: Passing> Hashing<'_, 'r, I> {
    fn hash(&mut self, name: Option<&[u8]>, length_bytes: usize) -> Result<(), BatchError> {
        let Some(name) = name.filter(|_| !self.collector.has_overflowed) else {
            return self.input.pass(length_bytes, |_| {});
        };
        let mut hasher = begin_hash(self.collector.log, name);
        self.input.pass(length_bytes, |piece| hasher.write(piece))?;
        self.collector.terms.push(Term { hash: end_hash(hasher), unix_ms: 0, offset_delta: 0 });
        Ok(())
    }

    #[cold]
    fn pass_excess(&mut self, length_bytes: usize) -> Result<(), BatchError> {
        if self.header_terms == MAX_HEADER_TERMS + 1
            && self.header.is_some()
            && !self.collector.has_overflowed
        {
            let hash = hash_excess(self.collector.log);
            self.collector.terms.push(Term { hash, unix_ms: 0, offset_delta: 0 });
        }
        self.input.pass(length_bytes, |_| {})
    }

    /// Reads a header's name, and returns it if it is one of the rule's.
    fn indexed_name(&mut self, length_bytes: usize) -> Result<Option<&'r [u8]>, BatchError> {
        let rule = self.collector.rule;
        if !rule.header_names().any(|name| name.len() == length_bytes) {
            return self.input.pass(length_bytes, |_| {}).map(|()| None);
        }
        let (mut name, mut filled) = ([0; Rule::MAX_NAME_BYTES], 0);
        self.input.pass(length_bytes, |piece| {
            name[filled..filled + piece.len()].copy_from_slice(piece);
            filled += piece.len();
        })?;
        Ok(rule.header_names().find(|&it| *it == name[..filled]))
    }
}

impl<I: Passing> Input for Hashing<'_, '_, I> {
    type Field = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.input.byte()
    }

    #[inline(always)]
    fn field(&mut self, role: Role, length_bytes: usize) -> Result<(), BatchError> {
        match role {
            Role::Key => {
                self.collector.traits.has_keys = true;
                self.hash(self.collector.rule.keys.then_some(&[]), length_bytes)
            }
            Role::Value => self.input.pass(length_bytes, |_| {}),
            Role::HeaderName => {
                self.collector.traits.has_headers = true;
                self.indexed_name(length_bytes).map(|name| self.header = name)
            }
            Role::HeaderValue => {
                self.header_terms += usize::from(self.header.is_some());
                match self.header_terms {
                    ..=MAX_HEADER_TERMS => self.hash(self.header, length_bytes),
                    _ => self.pass_excess(length_bytes),
                }
            }
        }
    }

    fn position(&self) -> usize {
        self.input.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.input.at_end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::position::Offset;
    use crate::format::batch::{BatchBuilder, Codec, Header, Validator};

    const LOG: LogId = LogId(uuid::Uuid::from_u128(7));

    #[test]
    fn the_rules_terms_are_the_same_in_every_codec_when_validated_and_when_stored() {
        // Long enough to straddle the pieces of any codec.
        let key = vec![7; 100_000];
        let header = |name, value| Header { name, value };
        let headers = [
            header(&b"tenant"[..], Some(&b"a"[..])),
            header(b"tenanT", Some(b"b")),
            header(b"tenant", None),
            header(b"message-id", Some(b"a")),
        ];
        let rule = Rule { keys: true, headers: Some(["tenant".into()].into()) };
        let term = |name: &[u8], value: &[u8], unix_ms, offset_delta| Term {
            hash: hash_term(LOG, name, value),
            unix_ms,
            offset_delta,
        };
        let expected = [
            term(b"", &key, 50, 0),
            term(b"tenant", b"a", 40, 1),
            term(b"message-id", b"a", 40, 1),
            term(b"", b"", 60, 2),
        ];
        assert_ne!(expected[1].hash, expected[2].hash);
        for codec in Codec::ALL {
            let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
            builder.push(50, Some(&key), Some(b"v"), &[]);
            builder.push(40, None, Some(b"v"), &headers);
            builder.push(60, Some(b""), None, &[]);
            builder.finish(None, &mut batch).unwrap();
            let validator = &mut Validator::new();
            let mut validated =
                |limit| validator.validate_with(&batch, (LOG, &rule), limit, &|_| {}).unwrap().1;
            assert_eq!(validated(4).list.unwrap(), expected, "{codec}");
            let Terms { list: None, traits, .. } = validated(3) else { panic!("there are four") };
            assert_eq!(traits, TermSources { has_keys: true, has_headers: true });
            let stored = validator.stored_terms(&batch, (LOG, &rule), Offset(1), 1).unwrap();
            assert_eq!(stored, (expected[1..3].into(), Offset(2)));
        }
    }
}
