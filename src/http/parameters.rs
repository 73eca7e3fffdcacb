//! Reads a URL's query. Nothing in it is passed over: a misspelt `since` would silently widen a search.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::cursor::CursorCodec;
use super::reply::quoted;
use crate::base::message_id::MessageId;
use crate::format::batch::MESSAGE_ID;
use crate::lookup::{Query, Target};

const NAMES: [&str; 8] = ["key", "id", "header", "since", "until", "max", "cursor", "uncommitted"];
const DEFAULT_MAX: u64 = 100;
const PAGE_ITEMS: u64 = 1000;

pub fn parse(topic: &str, text: &str) -> Result<Query, String> {
    let [key, id, header, since, until, max, cursor, uncommitted] = values(text, NAMES)?;
    let target = match (key, id, header) {
        (Some(key), None, None) => Target::Key(key),
        (None, Some(id), None) => by_id(id)?,
        (None, None, Some(header)) => by_header(&header)?,
        _ => return Err("give exactly one of key, id and header".into()),
    };
    let unix_ms = times(since, until)?;
    let max = page_size(max)?;
    let bad_cursor = "the cursor is cut or changed, or belongs to another topic, key, id or header";
    let after =
        cursor.map(|cursor| CursorCodec::new(topic, &target).decode(&cursor).ok_or(bad_cursor));
    let after = after.transpose()?;
    let is_uncommitted = parsed("uncommitted", uncommitted, "true or false")?.unwrap_or(false);
    Ok(Query { target, unix_ms, after, max, is_uncommitted })
}

pub fn times(
    since: Option<Vec<u8>>,
    until: Option<Vec<u8>>,
) -> Result<RangeInclusive<i64>, String> {
    let time = |name, value| parsed(name, value, "whole milliseconds since 1970");
    let since = time("since", since)?.unwrap_or(i64::MIN);
    let until = time("until", until)?.unwrap_or(i64::MAX);
    if since > until {
        return Err(format!("the range is reversed: since ({since}) is after until ({until})"));
    }
    Ok(since..=until)
}

pub fn page_size(max: Option<Vec<u8>>) -> Result<usize, String> {
    let max = parsed("max", max, "a whole number from 1")?.map_or(DEFAULT_MAX, NonZeroU64::get);
    Ok(max.min(PAGE_ITEMS) as usize)
}

/// The value of each of `names`.
pub fn values<const N: usize>(
    text: &str,
    names: [&str; N],
) -> Result<[Option<Vec<u8>>; N], String> {
    let mut values = [const { None }; N];
    for pair in text.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').map_or((pair, None), |it| (it.0, Some(it.1)));
        let given = decode(name);
        let Some(at) = names.iter().position(|known| known.as_bytes() == given) else {
            let known = if N == 0 { "none".into() } else { names.join(", ") };
            return Err(format!("unknown parameter {}; use {known}", quoted(&given)));
        };
        let value = value.ok_or_else(|| format!("{} has no value", names[at]))?;
        if values[at].replace(decode(value)).is_some() {
            return Err(format!("{} is given twice", names[at]));
        }
    }
    Ok(values)
}

/// As forms and HTTP libraries encode it, with `+` for a space.
fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(&text.replace('+', " ")).collect()
}

fn by_id(id: Vec<u8>) -> Result<Target, String> {
    match MessageId::parse(&id) {
        Ok(Some(id)) => Ok(Target::Id(id)),
        Ok(None) if id.is_empty() => Err("the id is empty".into()),
        Ok(None) => Ok(Target::Header { name: MESSAGE_ID.into(), value: id }),
        Err(error) => Err(format!("bad id {}: {error}", quoted(&id))),
    }
}

fn by_header(pair: &[u8]) -> Result<Target, String> {
    match pair.iter().position(|&byte| byte == b'=') {
        Some(at @ 1..) => {
            Ok(Target::Header { name: pair[..at].into(), value: pair[at + 1..].into() })
        }
        _ => Err(format!("header must be NAME=VALUE, not {}", quoted(pair))),
    }
}

pub fn parsed<T: FromStr>(
    name: &str,
    value: Option<Vec<u8>>,
    kind: &str,
) -> Result<Option<T>, String> {
    let Some(value) = value else { return Ok(None) };
    let number = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
    number.map(Some).ok_or_else(|| format!("{name} must be {kind}, not {}", quoted(&value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_give_any_bytes_and_a_header_splits_at_its_first_sign() {
        let target = |text| parse("t", text).unwrap().target;
        assert!(matches!(target("key=%ff%00+%2B="), Target::Key(key) if key == b"\xff\0 +="));
        assert!(matches!(target("&key=&"), Target::Key(key) if key.is_empty()));
        for text in ["header=a=b=", "header=a%3Db%3D"] {
            let Target::Header { name, value } = target(text) else { panic!("{text}") };
            assert_eq!((&name[..], &value[..]), (&b"a"[..], &b"b="[..]));
        }
    }

    #[test]
    fn a_page_has_a_default_size_and_a_greatest() {
        let sizes = ["key=k", "key=k&max=1", "key=k&max=9000000000"];
        assert_eq!(sizes.map(|text| parse("t", text).unwrap().max), [100, 1, 1000]);
    }
}
