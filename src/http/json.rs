//! A page of messages as JSON, a piece at a time. Escaped whole, a large message could take six
//! times its size.

use std::borrow::Cow;
use std::iter;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Serialize;

use crate::base::budget::Permit;
use crate::base::ids::TopicId;
use crate::base::json;
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::format::batch::Copied;
use crate::lookup::{Page, Uncommitted};

/// A piece ends with the step that takes it to this size.
const PIECE_BYTES: usize = 6 << 10;
/// How much of a field one step takes. A multiple of 3, so that base64 needs no padding in between.
const STEP_BYTES: usize = 768;

enum Part {
    Syntax(Cow<'static, str>),
    /// What goes between quotes.
    Text(String),
    Base64(Vec<u8>),
}

impl Part {
    /// Writes one step, starting `from` bytes in. Returns where the next starts, if any is left.
    fn write(&self, from: usize, out: &mut Vec<u8>) -> Option<usize> {
        let (end, length) = match self {
            Self::Syntax(text) => {
                out.extend(text.as_bytes());
                return None;
            }
            Self::Text(text) => {
                let end = text.floor_char_boundary(from + STEP_BYTES);
                let quoted = rendered(&text[from..end]);
                out.extend(&quoted.as_bytes()[1..quoted.len() - 1]);
                (end, text.len())
            }
            Self::Base64(bytes) => {
                let end = bytes.len().min(from + STEP_BYTES);
                out.extend(BASE64.encode(&bytes[from..end]).as_bytes());
                (end, bytes.len())
            }
        };
        (end < length).then_some(end)
    }
}

pub struct Pieces {
    parts: Box<dyn Iterator<Item = Part> + Send>,
    /// The part that is partly written, and how far.
    begun: Option<(Part, usize)>,
    _permit: Permit,
}

impl Pieces {
    pub fn new(
        Page { topic, messages, uncommitted, errors, permit, .. }: Page,
        cursor: Option<String>,
    ) -> Self {
        let errors = (!errors.is_empty()).then(|| format!(r#","errors":{}"#, rendered(&errors)));
        let (is_complete, cursor) = (errors.is_none(), rendered(&cursor));
        let errors = errors.unwrap_or_default();
        let end = format!("],\"complete\":{is_complete},\"cursor\":{cursor}{errors}}}\n");
        let messages = list(messages, move |(partition, copied)| {
            let uncommitted = uncommitted.get(&(partition, copied.offset)).copied();
            message(topic, partition, copied, uncommitted)
        });
        let parts = syntax(r#"{"messages":["#).chain(messages).chain(syntax(end));
        Self { parts: Box::new(parts), begun: None, _permit: permit }
    }
}

impl Iterator for Pieces {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES {
            let next = self.begun.take().or_else(|| Some((self.parts.next()?, 0)));
            let Some((part, from)) = next else { break };
            self.begun = part.write(from, &mut piece).map(|from| (part, from));
        }
        (!piece.is_empty()).then_some(piece)
    }
}

fn message(
    topic: TopicId,
    partition: u32,
    copied: Copied,
    uncommitted: Option<Uncommitted>,
) -> impl Iterator<Item = Part> {
    let Copied { offset, unix_ms, key, value, headers } = copied;
    let id = MessageId { topic, partition: partition as i32, offset: Offset(offset) };
    let header = |(name, value)| {
        let name = syntax(r#"{"name":"#).chain(field(Some(name)));
        name.chain(syntax(r#","value":"#)).chain(field(value)).chain(syntax("}"))
    };
    syntax(format!(
        r#"{{"id":"{id}","partition":{partition},"offset":{offset},"timestamp":{unix_ms},"key":"#
    ))
    .chain(field(key))
    .chain(syntax(r#","value":"#))
    .chain(field(value))
    .chain(syntax(r#","headers":["#))
    .chain(list(headers, header))
    .chain(syntax(
        uncommitted
            .map_or("]}".into(), |it| Cow::from(format!(r#"],"transaction":{}}}"#, rendered(&it)))),
    ))
}

/// Spelled as [`json::Shown`] spells it.
fn field(bytes: Option<Vec<u8>>) -> impl Iterator<Item = Part> {
    let (before, inside, after) = match bytes.map(String::from_utf8) {
        None => ("null", None, ""),
        Some(Ok(text)) => ("\"", Some(Part::Text(text)), "\""),
        Some(Err(error)) => (r#"{"base64":""#, Some(Part::Base64(error.into_bytes())), "\"}"),
    };
    syntax(before).chain(inside).chain(syntax(after))
}

fn list<T, I: Iterator<Item = Part>>(
    items: Vec<T>,
    parts: impl Fn(T) -> I,
) -> impl Iterator<Item = Part> {
    let commas = iter::once("").chain(iter::repeat(","));
    commas.zip(items).flat_map(move |(comma, item)| syntax(comma).chain(parts(item)))
}

fn syntax(text: impl Into<Cow<'static, str>>) -> iter::Once<Part> {
    iter::once(Part::Syntax(text.into()))
}

fn rendered(value: &(impl Serialize + ?Sized)) -> String {
    let mut text = Vec::with_capacity(STEP_BYTES + 2);
    json::write(&mut text, value).expect("memory takes any write");
    String::from_utf8(text).expect("JSON is UTF-8")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::base::budget::Budget;
    use crate::base::json::{Shown, is_control_or_bidi};

    #[test]
    fn large_fields_go_in_small_pieces_that_join_to_the_whole() {
        let (text, binary) = ("é\0\"\u{9b}😀".repeat(9000).into_bytes(), vec![0xff; 100_000]);
        let headers = vec![(b"h".to_vec(), None), (Vec::new(), Some(vec![0; 50_000]))];
        let (key, value) = (Some(binary.clone()), Some(text.clone()));
        let copied = Copied { offset: 5, unix_ms: -1, key, value, headers };
        let page = Page {
            topic: TopicId(uuid::Uuid::from_u128(1)),
            messages: vec![(2, copied); 2],
            uncommitted: Default::default(),
            next: None,
            errors: vec!["a \"file\"".into()],
            permit: Budget::new(0).permit(),
        };
        let pieces: Vec<_> = Pieces::new(page, Some("c".into())).collect();
        assert!(pieces.iter().all(|piece| piece.len() <= PIECE_BYTES + 6 * STEP_BYTES));
        let whole = String::from_utf8(pieces.concat()).unwrap();
        assert!(!whole.trim_end().contains(is_control_or_bidi));
        let message = json!({
            "id": "kmq-00000000000000000000000000000001-2-5",
            "partition": 2, "offset": 5, "timestamp": -1,
            "key": Shown(&binary), "value": Shown(&text),
            "headers": [{"name": "h", "value": null}, {"name": "", "value": "\0".repeat(50_000)}],
        });
        let expected = json!({
            "messages": [message, message], "complete": false, "cursor": "c", "errors": ["a \"file\""],
        });
        assert!(serde_json::from_str::<Value>(&whole).unwrap() == expected);
    }
}
