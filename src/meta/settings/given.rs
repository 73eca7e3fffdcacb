//! Reads one setting's value from its text, or says what that may be.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::format::batch::Rule;

/// The greatest of Kafka's longs.
pub const LONG: u64 = i64::MAX as u64;
const MAX_QUOTED_BYTES: usize = 64;
/// The longest value that Kafka stores.
const MAX_LIST_BYTES: usize = i16::MAX as usize;

/// One setting as it was given. Reading its value rewrites that in its plain form.
pub struct Given<'a> {
    pub name: &'a str,
    pub value: &'a mut String,
}

impl Given<'_> {
    pub fn number(self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.integer(range, &expected)
    }

    pub fn signed(self, range: RangeInclusive<i64>) -> Result<i64, String> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.integer(range, &expected)
    }

    /// `None` is no limit, which every number from `least` to -1 stands for.
    pub fn limit(self, least: i64) -> Result<Option<i64>, String> {
        let number = self.integer(least..=i64::MAX, "a number from 0, or -1 for no limit")?;
        Ok((number >= 0).then_some(number))
    }

    pub fn local_limit(self) -> Result<i64, String> {
        self.integer(-2..=i64::MAX, "a number from 0, or -2 for the same as in both tiers")
    }

    /// `None` is no bound, which Kafka writes as the greatest number.
    pub fn bound(self) -> Result<Option<i64>, String> {
        Ok(Some(self.number(0..=LONG)? as i64).filter(|&number| number < i64::MAX))
    }

    pub fn ratio(self) -> Result<f64, String> {
        let ratio = self.value.trim().parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
        let ratio = ratio.ok_or_else(|| self.refuse("a number from 0 to 1"))?;
        *self.value = format!("{:?}", ratio.abs());
        Ok(ratio)
    }

    /// Which of `words` a list with commas has. It may be empty.
    pub fn some_of(self, words: [&str; 2]) -> Result<[bool; 2], String> {
        let mut chosen = Vec::new();
        for part in self.parts() {
            let word = words.into_iter().find(|word| word.eq_ignore_ascii_case(part));
            let expected = || format!("{}, {} or empty", words.join(", "), words.join(","));
            chosen.extend(
                Some(word.ok_or_else(|| self.refuse(&expected()))?)
                    .filter(|it| !chosen.contains(it)),
            );
        }
        *self.value = chosen.join(",");
        Ok(words.map(|word| chosen.contains(&word)))
    }

    /// They are sorted, and the value keeps its order.
    pub fn header_names(self) -> Result<Vec<String>, String> {
        let names: BTreeSet<_> =
            self.parts().take(4 * Rule::MAX_HEADERS).map(String::from).collect();
        let is_bad = |name: &String| name.len() > Rule::MAX_NAME_BYTES || name.contains('=');
        if self.value.split(',').count() > 4 * Rule::MAX_HEADERS
            || names.len() > Rule::MAX_HEADERS
            || names.iter().any(is_bad)
        {
            let (count, bytes) = (Rule::MAX_HEADERS, Rule::MAX_NAME_BYTES);
            return Err(
                self.refuse(&format!("up to {count} names of up to {bytes} bytes, without '='"))
            );
        }
        let mut seen = BTreeSet::new();
        *self.value = Vec::from_iter(self.parts().filter(|&it| seen.insert(it))).join(",");
        Ok(Vec::from_iter(names))
    }

    /// `*`, or a list of `partition:broker`.
    pub fn replicas(self) -> Result<(), String> {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let is_replica =
            |part: &str| part.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
        if self.value.len() > MAX_LIST_BYTES
            || !(self.parts().eq(["*"]) || self.parts().all(is_replica))
        {
            return Err(
                self.refuse(&format!("* or a list of partition:broker, in {MAX_LIST_BYTES} bytes"))
            );
        }
        *self.value = Vec::from_iter(self.parts()).join(",");
        Ok(())
    }

    /// One of Kafka's releases, such as `0.10.2` or `3.0-IV1`.
    pub fn version(self) -> Result<(), String> {
        let text = self.value.trim();
        let is_plain = text.bytes().all(|byte| b"0123456789.-IV".contains(&byte));
        if !is_plain || !(1..=16).contains(&text.len()) {
            return Err(self.refuse("a version of Kafka, such as 3.0-IV1"));
        }
        *self.value = text.into();
        Ok(())
    }

    pub fn flag(self) -> Result<bool, String> {
        Ok(self.one_of(&["false", "true"])? == 1)
    }

    pub fn one_of(self, words: &[&str]) -> Result<usize, String> {
        let chosen = words.iter().position(|word| word.eq_ignore_ascii_case(self.value.trim()));
        let chosen = chosen.ok_or_else(|| self.refuse(&words.join(" or ")))?;
        *self.value = words[chosen].into();
        Ok(chosen)
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|part| !part.is_empty())
    }

    fn integer<T>(self, range: RangeInclusive<T>, expected: &str) -> Result<T, String>
    where
        T: FromStr + ToString + PartialOrd,
    {
        let number = self.value.trim().parse::<T>().ok().filter(|number| range.contains(number));
        let number = number.ok_or_else(|| self.refuse(expected))?;
        *self.value = number.to_string();
        Ok(number)
    }

    pub fn refuse(&self, expected: &str) -> String {
        format!("{} must be {expected}, not {}", self.name, quote(self.value))
    }
}

/// Only the start of a long text, since escaping can make it several times longer.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
