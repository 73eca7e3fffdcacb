//! How durable a write is when it returns.

/// When a write returns. No other call shows a write before it is that durable.
///
/// A container's writes reach the disk in order: what a crash loses is its latest buffered writes, each
/// whole, and never one that came before a synced write to the same container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Once it is synced, so that it survives a power cut.
    #[default]
    Synced,
    /// At once. It is synced within about 10 ms, and writers are slowed if the disk falls behind that.
    Buffered,
}
