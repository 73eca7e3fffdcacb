//! The flags of `keelmq consume`.

use std::ffi::OsString;
use std::num::NonZeroU64;

use super::template::Template;
use crate::cli::broker::BrokerArgs;
use crate::cli::start::Edge;
use crate::cli::text::{parse_group, parse_separator};
use crate::cli::time::parse_time;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to read
    pub(super) topic: String,

    /// Take TOPIC for a regular expression, and read every topic whose whole name matches, also new ones
    #[arg(short, long, conflicts_with_all = ["group", "queue", "partition"])]
    pub(super) regex: bool,

    /// Share the topic with this group's other members, and go on from its committed offsets
    #[arg(short, long, value_name = "GROUP", value_parser = parse_group)]
    #[arg(conflicts_with_all = ["offset", "since", "partition"])]
    pub(super) group: Option<String>,

    /// Work as a member of this share group, which gives each message to one of its members
    #[arg(short, long, value_name = "GROUP", value_parser = parse_group)]
    #[arg(conflicts_with_all = ["group", "offset", "since", "partition", "uncommitted"])]
    pub(super) queue: Option<String>,

    /// With --queue, run this for each message, which is on its standard input. Exit status 0 accepts the message, 65 rejects it, and any other has it tried again
    #[arg(last = true, requires = "queue")]
    pub(super) command: Vec<OsString>,

    /// Where to start in each partition, unless the group has an offset there [default: beginning]
    #[arg(long, value_name = "WHERE", group = "start", ignore_case = true)]
    pub(super) from: Option<Edge>,

    /// Start at this offset; -N starts at the last N messages of each partition
    #[arg(short, long, value_name = "N", group = "start", allow_negative_numbers = true)]
    pub(super) offset: Option<i64>,

    /// Start at a time: 2026-01-31T09:00:00Z, milliseconds since 1970, or -2h
    #[arg(long, value_name = "TIME", group = "start", allow_hyphen_values = true)]
    #[arg(value_parser = parse_time)]
    pub(super) since: Option<i64>,

    /// In each partition, stop before the first message after this time, and exit once all have
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_time, conflicts_with_all = ["group", "queue"])]
    pub(super) until: Option<i64>,

    /// Read only these partitions, such as 0,2 [default: all]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    pub(super) partition: Vec<i32>,

    /// Exit after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    pub(super) max: Option<NonZeroU64>,

    /// Exit after the messages that are there now, instead of waiting for more; with --queue, once none is unfinished
    #[arg(short, long)]
    pub(super) exit_at_end: bool,

    /// Also show the messages of transactions that are open or were aborted
    #[arg(long)]
    pub(super) uncommitted: bool,

    /// Print JSON Lines with every field, which `produce --json` reads back
    #[arg(long, conflicts_with_all = ["key_separator", "null", "show_id"])]
    pub(super) json: bool,

    /// Print each message like this, such as '%t:%p@%o %k=%v\n': %t topic, %p partition, %o offset, %k key, %v value, %h headers, %d time, %T milliseconds, %i ID
    #[arg(short, long, value_name = "FORMAT", value_parser = Template::parse, conflicts_with_all = ["json", "key_separator", "show_id"])]
    pub(super) format: Option<Template>,

    /// Start each line with the message's ID, which `find --id` takes, and a tab
    #[arg(long)]
    pub(super) show_id: bool,

    /// Print each key before its value, with this between them; \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    pub(super) key_separator: Option<String>,

    /// Print this for a null key or value [default: nothing]
    #[arg(long, value_name = "TEXT")]
    pub(super) null: Option<String>,

    #[command(flatten)]
    pub(super) broker: BrokerArgs,
}
