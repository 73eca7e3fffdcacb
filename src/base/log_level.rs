//! How much the broker logs. It can change while the broker runs, and holds for the whole process.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Level;

/// The targets of the lines that are not the root logger's.
pub const AUDIT: &str = "keelmq::audit";
pub const REQUESTS: &str = "keelmq::requests";

/// Kafka's names. Nothing is logged as FATAL, so that level turns a logger off.
pub const LEVELS: [&str; 6] = ["FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"];

/// A place in [`LEVELS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLevel(u8);

impl LogLevel {
    pub const INFO: Self = Self(3);

    pub fn name(self) -> &'static str {
        LEVELS[usize::from(self.0)]
    }
}

impl std::str::FromStr for LogLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = LEVELS.iter().position(|it| it.eq_ignore_ascii_case(text.trim()));
        place
            .map(|it| Self(it as u8))
            .ok_or_else(|| format!("a level is one of {}", LEVELS.join(", ")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logger {
    Root,
    Audit,
    Requests,
}

const UNSET: u8 = u8::MAX;
/// By logger. One that is not set follows the root, except that the audit log goes on whatever the root says.
static SET: [AtomicU8; 3] =
    [AtomicU8::new(LogLevel::INFO.0), AtomicU8::new(UNSET), AtomicU8::new(UNSET)];
/// The root's default.
static CONFIGURED: AtomicU8 = AtomicU8::new(LogLevel::INFO.0);

/// Sets the root's level, and the one that it returns to.
pub fn configure(level: LogLevel) {
    CONFIGURED.store(level.0, Relaxed);
    Logger::Root.set(None);
}

impl Logger {
    pub const ALL: [(&str, Self); 3] =
        [("audit", Self::Audit), ("requests", Self::Requests), ("root", Self::Root)];

    /// `None` for a library's line. Those would log each retry, and the broker already logs the outcome.
    pub fn of_target(target: &str) -> Option<Self> {
        match target {
            AUDIT => Some(Self::Audit),
            REQUESTS => Some(Self::Requests),
            _ => target.starts_with("keelmq").then_some(Self::Root),
        }
    }

    #[inline]
    pub fn level(self) -> LogLevel {
        match SET[self as usize].load(Relaxed) {
            UNSET if self == Self::Audit => LogLevel::INFO,
            UNSET => LogLevel(SET[Self::Root as usize].load(Relaxed)),
            level => LogLevel(level),
        }
    }

    /// `None` returns it to its default.
    pub fn set(self, level: Option<LogLevel>) {
        let default = if self == Self::Root { CONFIGURED.load(Relaxed) } else { UNSET };
        SET[self as usize].store(level.map_or(default, |it| it.0), Relaxed);
    }

    #[inline]
    pub fn shows(self, level: Level) -> bool {
        let needed = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG]
            .iter()
            .position(|&it| it == level);
        usize::from(self.level().0) > needed.unwrap_or(4)
    }
}
