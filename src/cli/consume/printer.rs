//! Writes one message in the form that the flags ask for.

use std::io::{self, IsTerminal, Write};

use super::Args;
use crate::base::ids::TopicId;
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::cli::json;
use crate::cli::text::write_field;
use crate::client::Topic;
use crate::format::batch::Record;

pub struct Printer<'a> {
    args: &'a Args,
    /// Old brokers have no topic ids.
    topic: Option<TopicId>,
    is_terminal: bool,
    /// What follows a value.
    end: &'static str,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args, topic: &Topic) -> Self {
        let topic = (!topic.id.is_nil()).then_some(TopicId(topic.id));
        Self { args, topic, is_terminal: io::stdout().is_terminal(), end: "\n" }
    }

    /// A command gets one message, with its value exactly as it is.
    pub fn for_command(self, is_for_command: bool) -> Self {
        if is_for_command { Self { is_terminal: false, end: "", ..self } } else { self }
    }

    pub fn print(
        &self,
        out: &mut impl Write,
        partition: i32,
        record: &Record<'_>,
    ) -> io::Result<()> {
        let Self { args, topic, is_terminal, end } = *self;
        let offset = Offset(record.offset);
        let id = || topic.map(|topic| MessageId { topic, partition, offset }.to_string());
        if args.json {
            return json::write_record(out, id().as_deref(), partition, record);
        }
        let null = args.null.as_deref().unwrap_or_default().as_bytes();
        let mut write = |field: Option<&[u8]>, after: &str| {
            write_field(out, field.unwrap_or(null), after, is_terminal)
        };
        if args.show_id {
            write(id().as_deref().map(str::as_bytes), "\t")?;
        }
        if let Some(separator) = &args.key_separator {
            write(record.key, separator)?;
        }
        write(record.value, end)
    }
}
