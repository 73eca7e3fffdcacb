//! A message as one line of JSON. What [`write_record`] writes, [`parse`] reads back exactly.
//!
//! Bytes are a string when they are UTF-8, `{"base64": "…"}` when they are not, and `null` when
//! they are absent. Headers are a list, because their names may repeat and their order counts.

use std::fmt;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::time::{LOOKS_LIKE_SECONDS, parse_rfc3339};
use crate::base::json::{self, Shown};
use crate::format::batch::Record;

/// Writes `value` as one line that is safe to show in a terminal.
pub fn write_line(out: &mut (impl Write + ?Sized), value: &impl Serialize) -> io::Result<()> {
    json::write(out, value)?;
    out.write_all(b"\n")
}

pub fn write_record(
    out: &mut impl Write,
    id: Option<&str>,
    partition: i32,
    record: &Record<'_>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        id: Option<&'a str>,
        partition: i32,
        offset: i64,
        timestamp: i64,
        key: Option<Shown<'a>>,
        value: Option<Shown<'a>>,
        headers: Vec<Header<'a>>,
    }
    #[derive(Serialize)]
    struct Header<'a> {
        name: Shown<'a>,
        value: Option<Shown<'a>>,
    }
    let headers = record.headers.iter();
    let line = Line {
        id,
        partition,
        offset: record.offset,
        timestamp: record.timestamp_ms,
        key: record.key.map(Shown),
        value: record.value.map(Shown),
        headers: headers
            .map(|h| Header { name: Shown(h.name), value: h.value.map(Shown) })
            .collect(),
    };
    write_line(out, &line)
}

/// A message as a line gives it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Given {
    pub partition: Option<i32>,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// Reads one line. The error says what is wrong and at which column.
pub fn parse(line: &[u8]) -> Result<Given, String> {
    let mut deserializer = serde_json::Deserializer::from_slice(line);
    let given = deserializer.deserialize_map(MessageVisitor);
    given.and_then(|given| deserializer.end().map(|()| given)).map_err(|error| {
        let problem = error.to_string().replace(" at line 1 column ", " at column ");
        if error.is_data() { problem } else { format!("not one JSON object: {problem}") }
    })
}

struct MessageVisitor;

impl<'de> Visitor<'de> for MessageVisitor {
    type Value = Given;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a message such as {"key": "k", "value": "v"}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Given, A::Error> {
        const FIELDS: &[&str] =
            &["key", "value", "headers", "timestamp", "partition", "offset", "id"];
        let (mut given, mut seen) = (Given::default(), Vec::new());
        while let Some(field) = next_field(&mut map, FIELDS, &mut seen)? {
            match field {
                "key" => given.key = next_bytes(&mut map)?,
                "value" => given.value = next_bytes(&mut map)?,
                "headers" => given.headers = map.next_value::<Headers>()?.0,
                "timestamp" => given.timestamp_ms = next_timestamp(&mut map)?,
                "partition" => given.partition = next_partition(&mut map)?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        // A null value deletes its key from a compacted topic, so it must be asked for.
        if !seen.contains(&"value") {
            return Err(de::Error::missing_field("value"));
        }
        // Read as milliseconds, seconds make a message so old that retention deletes it. A line
        // with an offset comes from `consume`, and says what it means.
        let in_seconds = given.timestamp_ms.filter(|time| LOOKS_LIKE_SECONDS.contains(time));
        if let (Some(time), false) = (in_seconds, seen.contains(&"offset")) {
            let problem = format!("`timestamp` is in milliseconds; for seconds, write {time}000");
            return Err(de::Error::custom(problem));
        }
        Ok(given)
    }
}

/// The next field's name, in any letter case. An unknown or repeated one is an error, since
/// passing over it would lose data.
fn next_field<'de, A: MapAccess<'de>>(
    map: &mut A,
    known: &'static [&'static str],
    seen: &mut Vec<&'static str>,
) -> Result<Option<&'static str>, A::Error> {
    let Some(name) = map.next_key::<String>()? else { return Ok(None) };
    let field = known.iter().find(|field| field.eq_ignore_ascii_case(&name));
    let field = *field.ok_or_else(|| de::Error::unknown_field(&name, known))?;
    if seen.contains(&field) {
        return Err(de::Error::duplicate_field(field));
    }
    seen.push(field);
    Ok(Some(field))
}

fn next_bytes<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<Vec<u8>>, A::Error> {
    match map.next_value()? {
        Value::Null => return Ok(None),
        Value::String(text) => return Ok(Some(text.into_bytes())),
        Value::Object(object) if object.len() == 1 => {
            let mut fields = object.iter().filter(|(name, _)| name.eq_ignore_ascii_case("base64"));
            if let Some((_, Value::String(text))) = fields.next() {
                let bad = |_| de::Error::custom("the base64 is not valid");
                return BASE64.decode(text).map(Some).map_err(bad);
            }
        }
        _ => {}
    }
    Err(de::Error::custom(r#"expected a string, null or {"base64": "…"}"#))
}

fn next_timestamp<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<i64>, A::Error> {
    let time_ms = match map.next_value()? {
        Value::Null => return Ok(None),
        Value::String(text) => Some(parse_rfc3339(&text).map_err(de::Error::custom)?),
        other => whole_number(&other),
    };
    // Kafka writes -1 for a message that has no time.
    let problem = "`timestamp` must be whole milliseconds since 1970, or RFC 3339";
    time_ms.filter(|&ms| ms >= -1).map(Some).ok_or_else(|| de::Error::custom(problem))
}

fn next_partition<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<i32>, A::Error> {
    let Some(value) = map.next_value::<Option<Value>>()? else { return Ok(None) };
    let partition = whole_number(&value).and_then(|number| i32::try_from(number).ok());
    partition.map(Some).ok_or_else(|| de::Error::custom("`partition` must be a whole number"))
}

/// Data-frame libraries write 3 as `3.0` when a column has gaps.
fn whole_number(value: &Value) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    value.as_i64().or_else(|| value.as_f64().filter(is_exact).map(|number| number as i64))
}

/// A list of `{"name", "value"}`, or an object from names to values.
struct Headers(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"headers such as [{"name": "n", "value": "v"}] or {"n": "v"}"#)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(NamedHeader(name, value)) = list.next_element()? {
            self.0.push((name.ok_or_else(|| de::Error::missing_field("name"))?, value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.0.push((name.into_bytes(), next_bytes(&mut map)?));
        }
        Ok(self)
    }
}

struct NamedHeader(Option<Vec<u8>>, Option<Vec<u8>>);

impl<'de> Deserialize<'de> for NamedHeader {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(None, None))
    }
}

impl<'de> Visitor<'de> for NamedHeader {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a header such as {"name": "n", "value": "v"}"#)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = Vec::new();
        while let Some(field) = next_field(&mut map, &["name", "value"], &mut seen)? {
            let slot = if field == "name" { &mut self.0 } else { &mut self.1 };
            *slot = next_bytes(&mut map)?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::base::json::is_control_or_bidi;
    use crate::format::batch::Header;

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        let text = "[\\x00-\\xff\u{202e}😀]{0,8}".prop_map(String::into_bytes);
        prop_oneof![text, vec(any::<u8>(), 0..8)]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_written_line_is_safe_to_show_and_reads_back_exactly(
            timestamp_ms in -1..i64::MAX,
            key in option::of(bytes()),
            value in option::of(bytes()),
            headers in vec((bytes(), option::of(bytes())), 0..3),
        ) {
            let borrowed = headers.iter().map(|(name, v)| Header { name, value: v.as_deref() });
            let (k, v) = (key.as_deref(), value.as_deref());
            let record = Record { offset: 9, timestamp_ms, key: k, value: v, headers: borrowed.collect() };
            let mut line = Vec::new();
            write_record(&mut line, Some("id"), 3, &record).unwrap();
            prop_assert_eq!(line.pop(), Some(b'\n'));
            prop_assert!(!str::from_utf8(&line).unwrap().contains(is_control_or_bidi));
            let given = Given { partition: Some(3), timestamp_ms: Some(timestamp_ms), key, value, headers };
            prop_assert_eq!(parse(&line), Ok(given));
        }
    }

    #[test]
    fn a_typed_line_means_the_same_as_a_written_one() {
        let typed = br#" {"Value": "v", "HEADERS": {"a": "1", "a": null}, "timestamp": "2026-01-31T09:00:00Z", "partition": 2.0} "#;
        let written = br#"{"key":null,"value":{"base64":"dg=="},"timestamp":1769850000000,"partition":2,"headers":[{"name":"a","value":"1"},{"name":"a","value":null}]}"#;
        assert_eq!(parse(typed).unwrap(), parse(written).unwrap());
    }

    #[test]
    fn a_line_that_would_lose_data_is_refused_with_its_cause() {
        for (line, cause) in [
            (r#"{"key": "k"}"#, "missing field `value`"),
            (r#"{"value": "v", "user": 1}"#, "unknown field `user`"),
            (r#"{"value": "v", "Value": "w"}"#, "duplicate field `value`"),
            (r#"{"value": {"a": 1}}"#, "expected a string"),
            (r#"{"value": {"base64": "!"}}"#, "base64"),
            (r#"{"value": "v", "timestamp": 1.5}"#, "whole milliseconds"),
            (r#"{"value": "v", "timestamp": 1769850000}"#, "write 1769850000000"),
            (r#"{"value": "v", "partition": "n/a"}"#, "`partition`"),
            (r#"{"value": "v"} {"value": "w"}"#, "not one JSON object"),
            (r#"[{"value": "v"}]"#, "expected a message"),
        ] {
            let error = parse(line.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
