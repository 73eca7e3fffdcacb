//! Subscriptions by regular expression.

use regex_lite::{Regex, RegexBuilder};

use crate::coordinator::group::{GroupError, Topics};

/// A pattern has to match a whole name.
pub fn compile(pattern: &str) -> Result<Regex, GroupError> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(64 << 10).build();
    build(pattern)
        .and_then(|_| build(&format!("^(?:{pattern})$")))
        .map_err(|_| GroupError::InvalidPattern)
}

pub fn matching<'a>(pattern: &str, topics: &'a dyn Topics) -> Vec<&'a str> {
    let regex = Some(pattern).filter(|it| !it.is_empty()).and_then(|it| compile(it).ok());
    regex.map_or(Vec::new(), |it| {
        topics.names().into_iter().filter(|name| it.is_match(name)).collect()
    })
}
