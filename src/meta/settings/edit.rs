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
