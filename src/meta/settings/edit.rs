//! The types of a setting's value and of a change to it, which topics and groups have in common.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Word,
    Int,
    Long,
    Ratio,
    List,
}

/// A change to one setting.
#[derive(Clone, Debug)]
pub enum Edit {
    Set(String),
    Delete,
    /// To and from a list with commas.
    Append(String),
    Subtract(String),
}

impl Edit {
    /// What becomes of a setting that was `before`. It has yet to be parsed, and is `None` once deleted.
    pub(super) fn apply(
        self,
        name: &str,
        kind: Kind,
        before: &str,
    ) -> Result<Option<String>, String> {
        Ok(Some(match self {
            Self::Delete => return Ok(None),
            Self::Set(value) => value,
            _ if kind != Kind::List => return Err(format!("{name:.64} is not a list")),
            Self::Append(words) => format!("{before},{words}"),
            Self::Subtract(words) => {
                let has_case = name.ends_with("index.headers");
                let is_same = |a: &str, b: &str| a == b || (!has_case && a.eq_ignore_ascii_case(b));
                let stays = |word: &&str| !words.split(',').any(|it| is_same(it.trim(), word));
                before.split(',').filter(stays).collect::<Vec<_>>().join(",")
            }
        }))
    }
}
