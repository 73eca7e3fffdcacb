//! Record batches. One that the broker accepts is the same to each of its own readers, to the codec's
//! library and to `kafka-protocol`.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use super::codecs::{self, FORMS};
use super::{Inputs, LOG, Parser, tagged};
use crate::base::position::Offset;
use crate::format::batch::{
    BatchBuilder, BatchError, BatchHeader, Codec, Copied, HEADER_BYTES, Header,
    MAX_DECOMPRESSED_BYTES, RecordReader, Rule, Sequence, Term, Validator, batches, hash_excess,
    hash_term, verdict,
};
use crate::format::checksum::crc32c;

pub const PARSERS: &[Parser] = &[
    Parser { name: "batch", check: |input| sent(&sealed(input.into())?), seeds: compressed },
    Parser { name: "records", check: compressed_here, seeds: uncompressed },
    Parser { name: "unsealed", check: unsealed, seeds: compressed },
];

/// A larger batch is only validated.
const COMPARED_BYTES: usize = 256 << 10;
const WINDOW_BYTES: usize = 8 << 20;
const BASE_OFFSET: i64 = 1 << 40;

/// With the length and the checksums that fit the rest.
pub fn sealed(mut batch: Vec<u8>) -> Option<Vec<u8>> {
    let (header, body) = batch.split_at_mut_checked(HEADER_BYTES)?;
    if header[22] & 7 == Codec::Lz4 as u8 && !codecs::seal_lz4(body) {
        return None;
    }
    let (length, crc) = (batch.len() as u32 - 12, crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    Some(batch)
}

/// The header of `batch`, with another codec and body.
pub fn with_body(batch: &[u8], codec: Codec, body: &[u8]) -> Option<Vec<u8>> {
    let mut batch = [batch.get(..HEADER_BYTES)?, body].concat();
    batch[22] = batch[22] & !7 | codec as u8;
    sealed(batch)
}

pub fn samples() -> Inputs {
    let header = |name, value| Header { name, value };
    let headers =
        [header(b"message-id", Some(b"7")), header(b"tenant", Some(b"")), header(b"", None)];
    let producer = Sequence { producer_id: 9, producer_epoch: 1, base_sequence: 70 };
    let sample = |(count, sequence): (u8, Option<Sequence>)| {
        let mut builder = BatchBuilder::new(Codec::None).transactional(sequence.is_some());
        for n in 0..count {
            let (key, value) = ([n % 3; 4], vec![b'a' + n; 30 * usize::from(n)]);
            let (key, value) = ((n != 1).then_some(&key[..]), (n != 3).then_some(&value[..]));
            builder.push(1000 - i64::from(n % 4), key, value, &headers[..usize::from(n % 4)]);
        }
        let mut batch = Vec::new();
        builder.finish(sequence, &mut batch).unwrap();
        batch
    };
    [(1, None), (4, Some(producer)), (8, None)].map(sample).into()
}

fn compressed() -> Inputs {
    let mut all = samples();
    for (batch, (codec, compress)) in
        samples().iter().flat_map(|it| FORMS.iter().map(move |f| (it, f)))
    {
        all.extend(with_body(batch, *codec, &compress(&batch[HEADER_BYTES..])));
    }
    all
}

fn uncompressed() -> Inputs {
    let samples = samples();
    (0..FORMS.len() as u8).flat_map(|form| samples.iter().map(move |it| tagged(form, it))).collect()
}

/// Compresses the records after they have been mutated. That changes nothing of the verdict.
fn compressed_here(input: &[u8]) -> Option<()> {
    let (&form, batch) = input.split_first()?;
    let (codec, compress) = FORMS[usize::from(form) % FORMS.len()];
    let body = batch.get(HEADER_BYTES..)?;
    let outcome = sent(&with_body(batch, codec, &compress(body))?);
    assert_eq!(outcome, sent(&with_body(batch, Codec::None, body)?));
    outcome
}

/// Nothing passes with a wrong length or CRC, and a consumer finds no more batches than there are.
fn unsealed(input: &[u8]) -> Option<()> {
    let found_bytes: usize = batches(input).flatten().map(|it| it.header.total_bytes()).sum();
    assert!(found_bytes <= input.len());
    Validator::new().validate(input).ok()?;
    assert_eq!(found_bytes, input.len());
    assert_eq!(input[17..21], crc32c(&input[21..]).to_be_bytes());
    Some(())
}

fn sent(batch: &[u8]) -> Option<()> {
    let rule = Rule { keys: true, headers: Some(["tenant".into()].into()) };
    let validator = &mut Validator::new();
    let outcome = validator.validate_with(batch, (LOG, &rule), COMPARED_BYTES, &|_| {});
    assert!(validator.expanded_bytes() <= MAX_DECOMPRESSED_BYTES + WINDOW_BYTES);
    if validator.expanded_bytes().max(batch.len()) > COMPARED_BYTES {
        return outcome.ok().map(drop);
    }
    let header = BatchHeader::parse(batch).ok()?;
    let body = &batch[HEADER_BYTES..];
    let plain = codecs::expand(header.codec().ok()?, body, COMPARED_BYTES);
    let Ok((header, terms)) = outcome else {
        // Markers, and batches that compaction has thinned, are stored although no client may send them.
        verdict(&header, body);
        if let Ok(records) = read(plain.map(|_| batch)?) {
            match times(validator, batch) {
                Err(BatchError::BlockTooLarge { .. }) => {}
                times => assert_eq!(times, Ok(times_of(&records))),
            }
        }
        return None;
    };

    let plain = plain.expect("a consumer can decompress it");
    let stored = [&BatchHeader { base_offset: BASE_OFFSET, ..header }.encode(), body].concat();
    let records = read(&stored).expect("a consumer can read it");
    let last_offset = BASE_OFFSET + i64::from(header.last_offset_delta);
    assert!(records.iter().map(|it| it.offset).eq(BASE_OFFSET..=last_offset));
    assert_eq!(header.max_timestamp, records.iter().fold(-1, |max, it| it.unix_ms.max(max)));
    assert_eq!(times(validator, &stored), Ok(times_of(&records)));

    let expected = terms_of(&records, &rule);
    assert_eq!(terms.list.as_ref(), Some(&expected));
    let again = validator.stored_terms(&stored, (LOG, &rule), Offset(0), usize::MAX);
    assert_eq!(again, Ok((expected, Offset(last_offset + 1))));
    compare_with_kafka_protocol(&stored, plain, &records);
    compare_keys(validator, &stored, &records);
    compare_some(validator, &stored, records, header.crc);
    Some(())
}

fn read(batch: &[u8]) -> Result<Vec<Copied>, BatchError> {
    let (mut reader, own) = (RecordReader::new(), |field: Option<&[u8]>| field.map(Vec::from));
    let records = reader.read(batches(batch).next().expect("it is whole")?)?.map(|record| {
        record.map(|it| Copied {
            offset: it.offset,
            unix_ms: it.timestamp_ms,
            key: own(it.key),
            value: own(it.value),
            headers: it.headers.iter().map(|it| (it.name.into(), own(it.value))).collect(),
        })
    });
    records.collect()
}

fn times(validator: &mut Validator, batch: &[u8]) -> Result<Vec<(i64, i64)>, BatchError> {
    let mut times = Vec::new();
    // Compaction leaves an empty batch without a codec.
    if BatchHeader::parse(batch)?.record_count > 0 {
        validator.each_time(batch, |offset, unix_ms| times.push((offset, unix_ms)))?;
    }
    Ok(times)
}

fn times_of(records: &[Copied]) -> Vec<(i64, i64)> {
    records.iter().map(|it| (it.offset, it.unix_ms)).collect()
}

fn terms_of(records: &[Copied], rule: &Rule) -> Vec<Term> {
    let mut terms = Vec::new();
    for &Copied { offset, unix_ms, ref key, ref headers, .. } in records {
        let indexed = headers.iter().filter(|(name, _)| rule.has_header(name));
        let indexed = indexed.filter_map(|(name, value)| Some((&name[..], value.as_ref()?)));
        let excess = indexed.clone().nth(1024).map(|_| hash_excess(LOG));
        let all = key.iter().map(|key| (&b""[..], key)).chain(indexed.take(1024));
        let hashes = all.map(|(name, value)| hash_term(LOG, name, value)).chain(excess);
        terms.extend(hashes.map(|hash| Term { hash, unix_ms, offset_delta: offset - BASE_OFFSET }));
    }
    terms
}

fn compare_with_kafka_protocol(stored: &[u8], plain: Vec<u8>, ours: &[Copied]) {
    // Kafka accepts a time that wraps, and a header's name that is not UTF-8. The crate does not.
    let base = BatchHeader::parse(stored).unwrap().base_timestamp;
    let is_usual = |it: &Copied| {
        base.checked_add(it.unix_ms.wrapping_sub(base)).is_some()
            && it.headers.iter().all(|(name, _)| str::from_utf8(name).is_ok())
    };
    if !ours.iter().all(is_usual) {
        return;
    }
    let (batch, plain) = (&mut Bytes::copy_from_slice(stored), Bytes::from(plain));
    let expand = Some(|_: &mut Bytes, _| Ok(plain.clone()));
    let theirs = RecordBatchDecoder::decode_with_custom_compression(batch, expand).unwrap().records;
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(
            (ours.offset, ours.unix_ms, ours.key.as_deref(), ours.value.as_deref()),
            (theirs.offset, theirs.timestamp, theirs.key.as_deref(), theirs.value.as_deref())
        );
        // It keeps the last of each name.
        let own = ours.headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let other = theirs.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        assert_eq!(BTreeMap::from_iter(own), BTreeMap::from_iter(other));
    }
}

/// Compaction takes two keys for the same if, and only if, they are.
fn compare_keys(validator: &mut Validator, stored: &[u8], records: &[Copied]) {
    let (mut keys, mut hashes, mut numbers) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let outcome = validator.each_key(stored, 0..i32::MAX, &[7; 16], |number, key| {
        let record = &records[number as usize];
        assert_eq!(*keys.entry(key.hash).or_insert(&record.key), &record.key);
        assert_eq!(*hashes.entry(&record.key).or_insert(key.hash), key.hash);
        assert_eq!(key.is_tombstone, record.value.is_none());
        numbers.push(number);
    });
    assert_eq!(outcome, Ok(()));
    numbers.extend(validator.bad_records(stored, usize::MAX, |it| it.has_keys, &|_| {}).unwrap());
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..records.len() as i32));
}

/// The records that the bits of `picks` choose are unchanged after a look-up or a compaction.
fn compare_some(validator: &mut Validator, stored: &[u8], mut records: Vec<Copied>, picks: u32) {
    let is_picked = |number: i32| picks >> (number % 32) & 1 == 1;
    records.retain(|it| is_picked((it.offset - BASE_OFFSET) as i32));
    let (offsets, mut copies) = (Vec::from_iter(records.iter().map(|it| it.offset)), Vec::new());
    validator.copy_records(stored, &offsets, 16 << 20, |it| copies.push(it.unwrap())).unwrap();
    assert_eq!(copies, records);

    let mut thinned = Vec::new();
    match validator.thin(stored, is_picked, &mut thinned) {
        Ok(_) => assert_eq!(read(&thinned), Ok(records)),
        Err(error) => assert_eq!(error, BatchError::TooLong),
    }
}
