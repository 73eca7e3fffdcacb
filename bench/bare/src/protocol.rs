//! As much of Kafka's protocol as the producers of `keelmq bench` use, each request at one version.

use std::collections::BTreeMap;
use std::io;

use bytes::{Buf, BufMut};

use crate::journal::Journal;

const PRODUCE: (i16, i16) = (0, 7);
const LIST_OFFSETS: (i16, i16) = (2, 2);
const METADATA: (i16, i16) = (3, 4);
const API_VERSIONS: (i16, i16) = (18, 0);
const CREATE_TOPICS: (i16, i16) = (19, 2);
const DELETE_TOPICS: (i16, i16) = (20, 1);
const INIT_PRODUCER_ID: (i16, i16) = (22, 0);
const APIS: [(i16, i16); 7] =
    [PRODUCE, LIST_OFFSETS, METADATA, API_VERSIONS, CREATE_TOPICS, DELETE_TOPICS, INIT_PRODUCER_ID];

const UNSUPPORTED_VERSION: i16 = 35;
const NULL_STRING: i16 = -1;
const NODE: i32 = 0;
/// Where a batch's header has its number of records.
const RECORD_COUNT_AT: usize = 57;

pub struct Protocol {
    port: u16,
    /// The end offset of each partition, by topic.
    topics: BTreeMap<Vec<u8>, Vec<i64>>,
}

impl Protocol {
    pub fn new(port: u16) -> Self {
        Self { port, topics: BTreeMap::new() }
    }

    /// Appends the framed reply to `out`. That of a produce must wait for the journal's next commit.
    pub fn serve(
        &mut self,
        mut request: &[u8],
        journal: &mut Journal,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (api, start) = ((request.get_i16(), request.get_i16()), out.len());
        out.put_i32(0);
        out.put_i32(request.get_i32());
        let _client_id = string(&mut request);
        match api {
            PRODUCE => self.produce(request, journal, out)?,
            LIST_OFFSETS => self.list_offsets(request, out),
            METADATA => self.metadata(request, out),
            CREATE_TOPICS => {
                let name = reply_for_one_topic(&mut request, out);
                self.topics.insert(name.into(), vec![0; request.get_i32() as usize]);
                out.put_i16(NULL_STRING);
            }
            DELETE_TOPICS => _ = self.topics.remove(reply_for_one_topic(&mut request, out)),
            // The throttle time, the error, the id and the epoch.
            INIT_PRODUCER_ID => out.put_bytes(0, 4 + 2 + 8 + 2),
            (key, version) if key == API_VERSIONS.0 => {
                out.put_i16(if version == API_VERSIONS.1 { 0 } else { UNSUPPORTED_VERSION });
                out.put_i32(APIS.len() as i32);
                APIS.iter().flat_map(|&(key, it)| [key, it, it]).for_each(|it| out.put_i16(it));
            }
            _ => return Err(io::Error::other(format!("API and version {api:?} are not served"))),
        }
        let size = (out.len() - start - 4) as i32;
        out[start..][..4].copy_from_slice(&size.to_be_bytes());
        Ok(())
    }

    /// The generator sends one batch in each request.
    fn produce(
        &mut self,
        mut request: &[u8],
        journal: &mut Journal,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let _transactional_id = string(&mut request);
        if request.get_i16() == 0 {
            return Err(io::Error::other("acks=0 is not served"));
        }
        let (_timeout_ms, _topics) = (request.get_i32(), request.get_i32());
        let (name, _partitions) = (string(&mut request), request.get_i32());
        let (index, _bytes) = (request.get_i32(), request.get_i32());
        journal.append(request)?;
        let end = &mut self.topics.get_mut(name).expect("the topic exists")[index as usize];
        out.put_i32(1);
        put_string(out, name);
        out.put_i32(1);
        out.put_i32(index);
        out.put_i16(0);
        // The base offset, the append time and the log's start.
        [*end, -1, 0].into_iter().for_each(|it| out.put_i64(it));
        out.put_i32(0);
        *end += i64::from((&request[RECORD_COUNT_AT..]).get_i32());
        Ok(())
    }

    /// Answers with the end of each partition, whatever time is asked for.
    fn list_offsets(&self, mut request: &[u8], out: &mut Vec<u8>) {
        let (_replica, _isolation) = (request.get_i32(), request.get_i8());
        out.put_i32(0);
        for _ in 0..copy_i32(&mut request, out) {
            let name = string(&mut request);
            put_string(out, name);
            for _ in 0..copy_i32(&mut request, out) {
                let (index, _time) = (copy_i32(&mut request, out), request.get_i64());
                out.put_i16(0);
                out.put_i64(-1);
                out.put_i64(self.topics[name][index as usize]);
            }
        }
    }

    fn metadata(&self, mut request: &[u8], out: &mut Vec<u8>) {
        // The throttle time, and one broker.
        [0, 1, NODE].into_iter().for_each(|it| out.put_i32(it));
        put_string(out, b"127.0.0.1");
        out.put_i32(self.port.into());
        // Neither a rack nor a cluster id, and then the controller.
        out.put_i16(NULL_STRING);
        out.put_i16(NULL_STRING);
        out.put_i32(NODE);
        for _ in 0..copy_i32(&mut request, out) {
            let name = string(&mut request);
            let partitions = self.topics[name].len() as i32;
            out.put_i16(0);
            put_string(out, name);
            out.put_i8(0);
            out.put_i32(partitions);
            for index in 0..partitions {
                out.put_i16(0);
                // The leader, one replica, and one in sync.
                [index, NODE, 1, NODE, 1, NODE].into_iter().for_each(|it| out.put_i32(it));
            }
        }
    }
}

/// Writes the throttle time, and one topic's name with no error.
fn reply_for_one_topic<'a>(request: &mut &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    out.put_i32(0);
    assert_eq!(copy_i32(request, out), 1, "the generator names one topic at a time");
    let name = string(request);
    put_string(out, name);
    out.put_i16(0);
    name
}

fn copy_i32(request: &mut &[u8], out: &mut Vec<u8>) -> i32 {
    let number = request.get_i32();
    out.put_i32(number);
    number
}

fn string<'a>(request: &mut &'a [u8]) -> &'a [u8] {
    let length = request.get_i16().max(0) as usize;
    request.split_off(..length).expect("the request is whole")
}

fn put_string(out: &mut Vec<u8>, text: &[u8]) {
    out.put_i16(text.len() as i16);
    out.put_slice(text);
}
