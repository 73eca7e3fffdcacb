//! `keelmq consume`: prints a topic's messages, one per line.
//!
//! A pipe or a file gets the bytes as they are; a terminal gets them escaped.

mod alone;
mod args;
mod command;
mod member;
mod output_queue;
mod pipe;
mod printer;
mod template;
mod worker;

pub use self::args::Args;
use self::pipe::reader_has_left;
use self::printer::Printer;
use super::Outcome;

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    cluster.reads_uncommitted = args.uncommitted;
    let Some(group) = args.group.as_ref().or(args.queue.as_ref()) else {
        return alone::run(&args, cluster);
    };
    let topic = cluster.topic(&args.topic)?;
    if args.group.is_some() {
        member::run(&args, group, cluster, topic)
    } else {
        worker::run(&args, group, cluster, topic)
    }
}
