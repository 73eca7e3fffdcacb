//! What the routes that list things share: their parameters, and a page of bounded size.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::Serialize;

use super::parameters::{page_size, values};
use super::reply::{Body, Refusal, quoted};
use crate::base::json;

/// A page ends with the item that takes it to this size.
const PAGE_BYTES: usize = 64 << 10;

/// Which names are wanted: the first `max` from `start` on that have `prefix`.
pub struct Selection {
    pub prefix: String,
    pub start: String,
    pub max: usize,
}

impl Selection {
    pub fn parse(parameters: &str) -> Result<Self, Refusal> {
        let [prefix, max, cursor] =
            values(parameters, ["prefix", "max", "cursor"]).map_err(Refusal::bad_request)?;
        Self::of(prefix, max, cursor)
    }

    /// With the one topic that the list may be limited to.
    pub fn parse_with_topic(parameters: &str) -> Result<(Self, Option<String>), Refusal> {
        let [prefix, max, cursor, topic] = values(parameters, ["prefix", "max", "cursor", "topic"])
            .map_err(Refusal::bad_request)?;
        Ok((Self::of(prefix, max, cursor)?, topic.map(|it| text("topic", it)).transpose()?))
    }

    fn of(
        prefix: Option<Vec<u8>>,
        max: Option<Vec<u8>>,
        cursor: Option<Vec<u8>>,
    ) -> Result<Self, Refusal> {
        let prefix = text("prefix", prefix.unwrap_or_default())?;
        let start = decode(cursor, |bytes| String::from_utf8(bytes).ok())?.unwrap_or_default();
        let max = page_size(max).map_err(Refusal::bad_request)?;
        Ok(Self { start: start.max(prefix.clone()), prefix, max })
    }
}

pub fn text(name: &str, value: Vec<u8>) -> Result<String, Refusal> {
    String::from_utf8(value).map_err(|error| {
        Refusal::bad_request(format!("{name} must be UTF-8, not {}", quoted(error.as_bytes())))
    })
}

/// The place that a cursor holds.
pub fn decode<T>(
    cursor: Option<Vec<u8>>,
    parse: impl FnOnce(Vec<u8>) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let place = cursor.map(|cursor| BASE64.decode(cursor).ok().and_then(parse));
    let bad = || Refusal::bad_request("the cursor is not one that this route gave".into());
    place.map(|place| place.ok_or_else(bad)).transpose()
}

/// `{"FIELD": […], "complete": …, "cursor": …}`, like a page of messages.
pub struct ListPage {
    text: Vec<u8>,
    items: usize,
    max: usize,
}

impl ListPage {
    pub fn new(field: &str, max: usize) -> Self {
        Self { text: format!(r#"{{"{field}":["#).into(), items: 0, max }
    }

    /// For a list that is short, and so has one page.
    pub fn whole(
        field: &str,
        items: impl IntoIterator<Item: Serialize>,
        errors: &[String],
    ) -> Body {
        let mut page = Self::new(field, usize::MAX);
        items.into_iter().for_each(|it| page.push(&it));
        page.finish(None, errors)
    }

    /// As many as one page takes, of a list that has no cursor. It says how many are left out.
    pub fn first(field: &str, items: Vec<impl Serialize>, max: usize) -> Body {
        Self::first_of(field, &items, items.len(), max)
    }

    /// The same, where `items` are only the first of so many.
    pub fn first_of(field: &str, items: &[impl Serialize], count: usize, max: usize) -> Body {
        let mut page = Self::new(field, max);
        for item in items {
            if page.is_full() {
                break;
            }
            page.push(item);
        }
        let rest =
            (count > page.items).then(|| format!("{} more are left out", count - page.items));
        page.finish(None, rest.as_slice())
    }

    pub fn is_full(&self) -> bool {
        self.items >= self.max || self.text.len() >= PAGE_BYTES
    }

    pub fn push(&mut self, item: &impl Serialize) {
        self.write(if self.items == 0 { "" } else { "," }, item);
        self.items += 1;
    }

    /// `next` is where the next page starts, and `errors` are what could not be read.
    pub fn finish(mut self, next: Option<&[u8]>, errors: &[String]) -> Body {
        self.write(r#"],"complete":"#, &errors.is_empty());
        self.write(r#","cursor":"#, &next.map(|next| BASE64.encode(next)));
        if !errors.is_empty() {
            self.write(r#","errors":"#, &errors);
        }
        self.text.extend(b"}\n");
        self.text.shrink_to_fit();
        Body::Whole(Some(self.text.into()))
    }

    fn write(&mut self, before: &str, value: &impl Serialize) {
        self.text.extend(before.as_bytes());
        json::write(&mut self.text, value).expect("memory takes any write");
    }
}
