//! A message's ID: its topic's UUID, its partition and its offset, as `kmq-UUID-PARTITION-OFFSET`.

use std::fmt;

use uuid::Uuid;

use super::ids::TopicId;
use super::position::Offset;

const PREFIX: &str = "kmq-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct MessageId {
    pub topic: TopicId,
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an ID that starts with {PREFIX} goes on with 32 hex digits, -PARTITION and -OFFSET")]
pub struct BadId;

impl MessageId {
    /// `None` for text that does not look like one, and so may be an ID that a producer chose.
    pub fn parse(text: &[u8]) -> Result<Option<Self>, BadId> {
        let text = text.trim_ascii().to_ascii_lowercase();
        let Some(rest) = text.strip_prefix(PREFIX.as_bytes()) else { return Ok(None) };
        let parts: Vec<_> = str::from_utf8(rest).map_err(|_| BadId)?.split('-').collect();
        let [topic, partition, offset] = parts[..] else { return Err(BadId) };
        Ok(Some(Self {
            topic: TopicId(Uuid::try_parse(topic).map_err(|_| BadId)?),
            partition: partition.parse().map_err(|_| BadId)?,
            offset: Offset(offset.parse().map_err(|_| BadId)?),
        }))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}-{}-{}", self.topic.0.simple(), self.partition, self.offset.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_as_it_is_pasted_and_not_when_it_is_cut() {
        let id =
            MessageId { topic: TopicId(Uuid::from_u128(0xabc)), partition: 3, offset: Offset(9) };
        let text = id.to_string();
        assert_eq!(text, "kmq-00000000000000000000000000000abc-3-9");
        for pasted in [text.clone(), format!(" {}\r\n", text.to_uppercase())] {
            assert_eq!(MessageId::parse(pasted.as_bytes()), Ok(Some(id)));
        }
        for cut in PREFIX.len()..text.len() {
            assert_eq!(MessageId::parse(&text.as_bytes()[..cut]), Err(BadId));
        }
        assert_eq!(MessageId::parse(b"order-1234"), Ok(None));
    }
}
