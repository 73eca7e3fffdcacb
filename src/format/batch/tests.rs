use std::io::Write;

use bytes::Bytes;
use kafka_protocol::records as theirs;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
struct Message {
    timestamp_ms: i64,
    key: Field,
    value: Field,
    headers: Vec<(String, Field)>,
}

fn messages() -> impl Strategy<Value = Vec<Message>> {
    let field = || option::of(vec(any::<u8>(), 0..150));
    let time = prop_oneof![0..20i64, 0..1i64 << 42];
    let message = (time, field(), field(), vec(("[ab]{0,2}", field()), 0..3)).prop_map(
        |(timestamp_ms, key, value, headers)| Message { timestamp_ms, key, value, headers },
    );
    vec(message, 1..12)
}

fn codecs() -> impl Strategy<Value = Codec> {
    select(Codec::ALL.to_vec())
}

/// `count` messages that each hold `value_bytes` zeros.
fn zeros(count: i64, value_bytes: usize) -> Vec<Message> {
    let value = Some(vec![0; value_bytes]);
    let message =
        |timestamp_ms| Message { timestamp_ms, key: None, value: value.clone(), headers: vec![] };
    (0..count).map(message).collect()
}

fn build(codec: Codec, messages: &[Message]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    for message in messages {
        let headers: Vec<_> = (message.headers.iter())
            .map(|(name, value)| Header { name: name.as_bytes(), value: value.as_deref() })
            .collect();
        let Message { timestamp_ms, key, value, .. } = message;
        builder.push(*timestamp_ms, key.as_deref(), value.as_deref(), &headers);
    }
    let mut batch = Vec::new();
    builder.finish(None, &mut batch).unwrap();
    batch
}

fn read(bytes: &[u8]) -> Result<Vec<Message>, BatchError> {
    let own = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let (mut reader, mut messages) = (RecordReader::new(), Vec::new());
    for batch in batches(bytes) {
        for record in reader.read(batch?)? {
            let Record { timestamp_ms, key, value, headers, .. } = record?;
            let headers = (headers.iter())
                .map(|header| (String::from_utf8_lossy(header.name).into(), own(header.value)))
                .collect();
            messages.push(Message { timestamp_ms, key: own(key), value: own(value), headers });
        }
    }
    Ok(messages)
}

/// `batch` after `change`, with the length and the CRC made right again.
fn edit(batch: &[u8], change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Vec<u8> {
    let mut header = BatchHeader::parse(batch).unwrap();
    let mut body = batch[HEADER_BYTES..].to_vec();
    change(&mut header, &mut body);
    header.length = (HEADER_BYTES - header::PREFIX_BYTES + body.len()) as i32;
    header.seal(&body);
    [&header.encode()[..], &body].concat()
}

/// A batch whose body `compress` has compressed, the way some other client would.
fn foreign(codec: Codec, messages: &[Message], compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    edit(&build(Codec::None, messages), |header, body| {
        header.attributes = codec as i16;
        *body = compress(body);
    })
}

fn raw_snappy(body: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(body).unwrap()
}

fn lz4(info: FrameInfo, body: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// A zstd frame of unknown size that declares a window of `2^window_log` bytes.
fn streamed_zstd(window_log: u32, body: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(body).unwrap();
    encoder.flush().unwrap();
    encoder.finish().unwrap()
}

fn validate(batch: &[u8]) -> Result<BatchHeader, BatchError> {
    Validator::new().validate(batch)
}

fn refusal(batch: &[u8]) -> BatchErrorKind {
    validate(batch).unwrap_err().kind()
}

fn first_at_or_after(batch: &[u8], sought_ms: i64) -> Option<(i64, i64)> {
    let mut times = Vec::new();
    Validator::new().each_time(batch, |offset, unix_ms| times.push((offset, unix_ms))).unwrap();
    times.into_iter().find(|&(_, unix_ms)| unix_ms >= sought_ms)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_built_batch_passes_unchanged_and_reads_back(codec in codecs(), messages in messages()) {
        let batch = build(codec, &messages);
        let header = validate(&batch).unwrap();
        prop_assert_eq!(&header.encode()[..], &batch[..HEADER_BYTES]);
        prop_assert_eq!((header.codec(), header.total_bytes()), (Ok(codec), batch.len()));
        prop_assert_eq!(read(&batch).unwrap(), messages);
    }

    #[test]
    fn another_implementation_agrees_in_both_directions(mut messages in messages()) {
        // It keeps headers in a map.
        for message in &mut messages {
            message.headers.sort();
            message.headers.dedup_by(|a, b| a.0 == b.0);
        }
        let mut ours = Bytes::from(build(Codec::None, &messages));
        let records = theirs::RecordBatchDecoder::decode(&mut ours).unwrap().records;
        let own = |field: &Option<Bytes>| field.as_deref().map(<[u8]>::to_vec);
        let decoded = records.iter().map(|record| Message {
            timestamp_ms: record.timestamp,
            key: own(&record.key),
            value: own(&record.value),
            headers: record.headers.iter().map(|(name, v)| (name.to_string(), own(v))).collect(),
        });
        prop_assert_eq!(&decoded.collect::<Vec<_>>(), &messages);

        let options = theirs::RecordEncodeOptions { version: 2, compression: theirs::Compression::None };
        let mut encoded = Vec::new();
        theirs::RecordBatchEncoder::encode(&mut encoded, &records, &options).unwrap();
        prop_assert_eq!(validate(&encoded).unwrap().record_count as usize, messages.len());
        prop_assert_eq!(read(&encoded).unwrap(), messages);
    }

    #[test]
    fn a_damaged_body_with_a_good_crc_passes_only_if_it_can_be_read(
        codec in codecs(),
        messages in messages(),
        changes in vec(any::<(Index, u8)>(), 1..3),
    ) {
        let good = build(codec, &messages);
        let bad = edit(&good, |_, body| {
            for (at, byte) in changes {
                *at.get_mut(body) = byte;
            }
        });
        let mut validator = Validator::new();
        let readable = read(&bad).map(|messages| messages.len());
        if validator.validate(&bad).is_ok() {
            prop_assert_eq!(readable, Ok(messages.len()));
        }
        prop_assert!(validator.validate(&good).is_ok(), "a failure leaves no state behind");
    }

    #[test]
    fn a_time_finds_the_first_record_at_or_after_it(
        codec in codecs(),
        messages in messages(),
        pick in any::<Index>(),
        nudge_ms in -1..=1i64,
    ) {
        let time_ms = pick.get(&messages).timestamp_ms + nudge_ms;
        let batch = edit(&build(codec, &messages), |header, _| header.base_offset = 100);
        let mut times = (100..).zip(messages.iter().map(|message| message.timestamp_ms));
        let expected = times.find(|&(_, record_ms)| record_ms >= time_ms);
        prop_assert_eq!(first_at_or_after(&batch, time_ms), expected);
    }
}

#[test]
fn a_body_that_is_cut_or_padded_is_refused() {
    for codec in Codec::ALL {
        let batch = build(codec, &zeros(3, 10));
        for keep in 0..batch.len() - HEADER_BYTES {
            let cut = edit(&batch, |_, body| body.truncate(keep));
            assert!(validate(&cut).is_err(), "{codec} cut to {keep} bytes");
        }
        assert!(validate(&edit(&batch, |_, body| body.push(0))).is_err(), "{codec} padded");
    }
}

#[test]
fn each_broken_rule_gets_kafkas_error() {
    use BatchErrorKind::*;
    type Change = fn(&mut BatchHeader);
    let changes: [(Change, BatchErrorKind); 10] = [
        (|h| h.base_offset = 1, InvalidRecord),
        (|h| h.last_offset_delta = 5, InvalidRecord),
        (|h| (h.record_count, h.last_offset_delta) = (0, -1), InvalidRecord),
        (|h| (h.record_count, h.last_offset_delta) = (2, 1), InvalidRecord),
        (|h| (h.record_count, h.last_offset_delta) = (i32::MAX, i32::MAX - 1), InvalidRecord),
        (|h| h.attributes |= 1 << 5, InvalidRecord),
        (|h| h.attributes |= 1 << 4, InvalidRecord),
        (|h| (h.producer_id, h.producer_epoch) = (7, 0), InvalidRecord),
        (|h| (h.producer_id, h.base_sequence) = (7, 0), InvalidRecord),
        (|h| h.attributes = 5, UnsupportedCodec),
    ];
    for codec in Codec::ALL {
        let batch = build(codec, &zeros(3, 10));
        for (number, (change, kind)) in changes.iter().enumerate() {
            assert_eq!(refusal(&edit(&batch, |h, _| change(h))), *kind, "{codec}, {number}");
        }
        for (at, byte, kind) in [(16, 1, InvalidRecord), (16, 3, Corrupt), (8, 0xff, Corrupt)] {
            let mut bad = batch.clone();
            bad[at] = byte;
            assert_eq!(refusal(&bad), kind);
        }
        let mut flipped = batch.clone();
        flipped[HEADER_BYTES] ^= 1;
        assert_eq!(refusal(&flipped), Corrupt);
        assert_eq!(refusal(&batch.repeat(2)), InvalidRecord);
        (0..batch.len()).for_each(|keep| assert_eq!(refusal(&batch[..keep]), InvalidRecord));
    }
}

#[test]
fn a_records_own_fields_are_checked() {
    // Length, attributes, time, offset, null key, empty value, no headers.
    let batch = build(Codec::None, &zeros(1, 0));
    assert_eq!(batch[HEADER_BYTES..], [12, 0, 0, 0, 1, 0, 0]);
    for (record, error) in [
        (&[10, 0, 0, 0, 1, 0, 0][..], BatchError::BadRecordLength),
        (&[12, 0, 0, 2, 1, 0, 0], BatchError::BadOffsetDelta { index: 0, delta: 1 }),
        (&[12, 0, 0, 0, 3, 0, 0], BatchError::BadField),
        (&[12, 0, 0, 0, 1, 0, 1], BatchError::BadField),
        (&[16, 0, 0, 0, 1, 0, 2, 1, 1], BatchError::BadField),
        (&[0x8c, 0x80, 0x80, 0x80, 0x80, 0, 0, 0, 0, 1, 0, 0], BatchError::BadField),
    ] {
        assert_eq!(validate(&edit(&batch, |_, body| *body = record.to_vec())), Err(error));
    }
}

#[test]
fn a_wrong_max_timestamp_or_time_type_is_put_right() {
    for codec in Codec::ALL {
        let batch = build(codec, &zeros(3, 10));
        for (max_timestamp, flag) in [(-1, 0), (99, 0), (2, header::APPEND_TIME)] {
            let sent = edit(&batch, |header, _| {
                header.max_timestamp = max_timestamp;
                header.attributes |= flag;
            });
            assert_eq!(validate(&sent), BatchHeader::parse(&batch));
        }
    }
}

#[test]
fn append_time_overrides_every_records_time() {
    let mut batch = build(Codec::Lz4, &zeros(3, 10));
    let mut header = validate(&batch).unwrap();
    header.stamp_append_time(500, &batch[HEADER_BYTES..]);
    batch[..HEADER_BYTES].copy_from_slice(&header.encode());
    let times: Vec<_> = read(&batch).unwrap().iter().map(|m| m.timestamp_ms).collect();
    assert_eq!(times, [500; 3]);
    assert_eq!(first_at_or_after(&batch, 2), Some((0, 500)));
    assert_eq!(first_at_or_after(&batch, 501), None);
}

#[test]
fn large_batches_pass_in_every_form_that_clients_send() {
    let messages = zeros(30, 70_001);
    let checked = |body: &[u8]| {
        let info = FrameInfo::new().block_size(BlockSize::Max4MB).block_checksums(true);
        lz4(info.content_checksum(true).content_size(Some(body.len() as u64)), body)
    };
    let two_frames = |body: &[u8]| [streamed_zstd(21, &body[..9]), streamed_zstd(21, &body[9..])];
    let mut forms = Codec::ALL.map(|codec| build(codec, &messages)).to_vec();
    forms.extend([
        foreign(Codec::Snappy, &messages, raw_snappy),
        foreign(Codec::Lz4, &messages, checked),
        foreign(Codec::Zstd, &messages, |body| streamed_zstd(23, body)),
        foreign(Codec::Zstd, &messages, |body| streamed_zstd(27, body)),
        foreign(Codec::Zstd, &messages, |body| two_frames(body).concat()),
    ]);
    let mut validator = Validator::new();
    for (number, batch) in forms.iter().enumerate() {
        assert_eq!(validator.validate(batch).map(|h| h.record_count), Ok(30), "form {number}");
        assert!(read(batch).unwrap() == messages, "form {number}");
    }
}

#[test]
fn linked_lz4_blocks_are_refused_because_java_consumers_cannot_read_them() {
    let linked = |body: &[u8]| lz4(FrameInfo::new().block_mode(BlockMode::Linked), body);
    assert_eq!(refusal(&foreign(Codec::Lz4, &zeros(1, 9), linked)), BatchErrorKind::Corrupt);
}

#[test]
fn a_batch_that_needs_too_much_memory_or_time_is_refused() {
    let large = zeros(1, 12 << 20);
    for batch in [
        foreign(Codec::Snappy, &large, raw_snappy),
        foreign(Codec::Zstd, &large, |body| streamed_zstd(27, body)),
    ] {
        assert!(matches!(validate(&batch), Err(BatchError::BlockTooLarge { .. })));
    }
    assert!(validate(&build(Codec::Zstd, &large)).is_ok(), "streaming needs no more memory");

    let too_far = Err(BatchError::ExpandsTooFar { limit_bytes: MAX_DECOMPRESSED_BYTES });
    assert_eq!(validate(&build(Codec::Zstd, &zeros(65, 1 << 20))), too_far);
    // A value that claims 1 GiB is refused before its absence is noticed.
    let boast = [12, 0, 0, 0, 1, 0x80, 0x80, 0x80, 0x80, 8];
    assert_eq!(validate(&foreign(Codec::Snappy, &zeros(1, 0), |_| raw_snappy(&boast))), too_far);
}

#[test]
fn what_a_consumer_could_not_decompress_is_refused() {
    let with_window = |descriptor| {
        foreign(Codec::Zstd, &zeros(1, 9), |body| {
            let mut second = streamed_zstd(10, &body[3..]);
            second[5] = descriptor;
            [streamed_zstd(22, &body[..3]), second].concat()
        })
    };
    for window_bytes in [2 << 20, 8 << 20] {
        let mut validator = Validator::with_window(window_bytes);
        assert!(validator.validate(&with_window(17 << 3)).is_ok(), "128 MiB");
        assert!(validator.validate(&with_window(17 << 3 | 1)).is_err(), "an eighth more");
    }
    let version_0 = edit(&build(Codec::Snappy, &zeros(1, 9)), |_, body| body[11] = 0);
    assert_eq!(refusal(&version_0), BatchErrorKind::Corrupt);
}

#[test]
fn decompression_that_ends_in_a_refusal_is_counted_too() {
    let small_bomb = foreign(Codec::Zstd, &zeros(1, 9 << 20), |body| streamed_zstd(27, body));
    let mut validator = Validator::new();
    assert!(validator.validate(&small_bomb).is_err());
    assert!(validator.expanded_bytes() >= 8 << 20);
}

#[test]
fn a_cut_last_batch_is_left_out_of_a_fetch_reply() {
    let batch = build(Codec::None, &zeros(2, 10));
    let reply = batch.repeat(2);
    for keep in 0..=reply.len() {
        assert_eq!(read(&reply[..keep]).unwrap().len(), keep / batch.len() * 2);
    }
}

#[test]
fn a_builder_is_reusable_and_sequences_wrap_to_zero() {
    let mut sequence = Sequence { producer_id: 7, producer_epoch: 1, base_sequence: i32::MAX };
    let (mut builder, mut out) = (BatchBuilder::new(Codec::None), Vec::new());
    for timestamp_ms in [9, 5] {
        builder.push(timestamp_ms, None, None, &[]);
        builder.push(timestamp_ms, None, None, &[]);
        builder.finish(Some(sequence), &mut out).unwrap();
        sequence.advance(2);
    }
    let headers = batches(&out).map(|batch| batch.unwrap().header);
    let seen: Vec<_> = headers.map(|h| (h.producer_id, h.base_sequence, h.max_timestamp)).collect();
    assert_eq!(seen, [(7, i32::MAX, 9), (7, 1, 5)]);
}
