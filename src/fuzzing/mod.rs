//! The bodies of the fuzz targets in `fuzz/`. A test replays them, so they run without a fuzzer too.
//!
//! An input's first byte picks one of its target's parsers. A check fills in the checksums before it
//! parses, so that a mutation reaches what lies behind them. It panics if a property does not hold.
//!
//! Each target starts from valid inputs. What a parser accepts must survive a round trip, or agree
//! with `kafka-protocol` and the codec's own library.

mod backup;
mod batch;
mod bombs;
mod codecs;
mod keys;
mod log_files;
mod parser;
mod peer;
mod queue;
#[cfg(test)]
mod replay;
mod request;
mod sealed;
mod state_files;
mod text;

use self::parser::{Inputs, LOG, Parser, tagged, texts};

pub struct Target {
    pub name: &'static str,
    parsers: &'static [Parser],
    /// Makes oversized inputs for the target's first parser.
    bombs: fn() -> Inputs,
}

pub const REQUEST: Target =
    Target { name: "request", parsers: request::PARSERS, bombs: bombs::requests };
pub const BATCH: Target = Target { name: "batch", parsers: batch::PARSERS, bombs: bombs::batches };
pub const LOG_FILES: Target =
    Target { name: "log_files", parsers: log_files::PARSERS, bombs: bombs::checkpoints };
pub const STATE_FILES: Target =
    Target { name: "state_files", parsers: state_files::PARSERS, bombs: bombs::snapshots };
pub const PEER: Target = Target { name: "peer", parsers: peer::PARSERS, bombs: peer::bombs };
pub const TEXT: Target =
    Target { name: "text", parsers: text::PARSERS, bombs: bombs::certificates };

impl Target {
    /// Returns whether the input is accepted.
    pub fn run(&self, input: &[u8]) -> bool {
        let Some((&number, rest)) = input.split_first() else { return false };
        (self.parsers[usize::from(number) % self.parsers.len()].check)(rest).is_some()
    }

    /// Valid inputs to start from, each with the name of its parser. They are the same every time.
    pub fn seeds(&self) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
        self.parsers.iter().zip(0..).flat_map(|(parser, number)| {
            (parser.seeds)().into_iter().map(move |seed| (parser.name, tagged(number, &seed)))
        })
    }

    /// Inputs that claim, or expand to, more than a limit allows. Each has to be refused.
    pub fn bombs(&self) -> impl Iterator<Item = Vec<u8>> {
        (self.bombs)().into_iter().map(|bomb| tagged(0, &bomb))
    }
}
