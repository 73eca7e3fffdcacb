//! What Produce and Fetch share: a list of topics, each with a list of partitions.

use uuid::Uuid;

use super::array::Element;
use super::{Array, Malformed, Reader, Writer};

/// Produce and Fetch both change from names to ids at this version.
pub(super) const FIRST_VERSION_WITH_IDS: i16 = 13;

/// How a request refers to a topic. The response refers to it in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// One topic of a request.
#[derive(Clone, Debug)]
pub struct Topic<'a, P> {
    pub topic: TopicRef<'a>,
    pub partitions: Array<'a, P>,
}

impl<'a, P: Element<'a>> Element<'a> for Topic<'a, P> {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>, version: i16) -> Result<Self, Malformed> {
        let topic = if version >= FIRST_VERSION_WITH_IDS {
            TopicRef::Id(reader.uuid()?)
        } else {
            TopicRef::Name(reader.string()?)
        };
        let partitions = Array::read(reader, version, drop)?;
        reader.skip_tags()?;
        Ok(Self { topic, partitions })
    }
}

/// Reads a request's topics, and counts the partitions of all of them.
#[inline(always)]
pub(super) fn read_topics<'a, P: Element<'a>>(
    reader: &mut Reader<'a>,
    version: i16,
) -> Result<(Array<'a, Topic<'a, P>>, usize), Malformed> {
    let mut partition_count = 0;
    let count = |topic: Topic<'a, P>| partition_count += topic.partitions.len();
    let topics = Array::read(reader, version, count)?;
    Ok((topics, partition_count))
}

/// Writes the nesting of a response's topics and partitions. Counts go on the wire before what
/// they count, so it asserts that the caller then supplies exactly that many.
#[derive(Debug)]
pub(super) struct TopicsWriter<'a> {
    writer: Writer<'a>,
    topics_left: usize,
    partitions_left: usize,
}

impl<'a> TopicsWriter<'a> {
    pub fn begin(mut writer: Writer<'a>, topic_count: usize) -> Self {
        writer.count(topic_count);
        Self { writer, topics_left: topic_count, partitions_left: 0 }
    }

    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        assert!(self.topics_left > 0 && self.partitions_left == 0, "a topic out of turn");
        self.topics_left -= 1;
        self.partitions_left = partition_count;
        match topic {
            TopicRef::Name(name) => self.writer.string(name),
            TopicRef::Id(id) => self.writer.uuid(id),
        }
        self.writer.count(partition_count);
        self.end_topic_if_complete();
    }

    /// `write_fields` ends with the partition's tagged fields.
    pub fn partition<T>(&mut self, write_fields: impl FnOnce(&mut Writer<'a>) -> T) -> T {
        assert!(self.partitions_left > 0, "more partitions than announced");
        self.partitions_left -= 1;
        let result = write_fields(&mut self.writer);
        self.end_topic_if_complete();
        result
    }

    /// Returns the writer, for the fields that follow the topics.
    pub fn finish(self) -> Writer<'a> {
        assert!(self.topics_left == 0 && self.partitions_left == 0, "an incomplete response");
        self.writer
    }

    fn end_topic_if_complete(&mut self) {
        if self.partitions_left == 0 {
            self.writer.no_tags();
        }
    }
}
