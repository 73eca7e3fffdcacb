//! Writes one message in the form that the flags ask for.

use std::io::{self, IsTerminal, Write};

use super::Args;
use super::template::{Piece, Template};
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
    name: String,
    is_terminal: bool,
    /// What follows a value.
    end: &'static str,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args, topic: &Topic) -> Self {
        let name = topic.name.to_string();
        let topic = (!topic.id.is_nil()).then_some(TopicId(topic.id));
        Self { args, topic, name, is_terminal: io::stdout().is_terminal(), end: "\n" }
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
        let Self { args, topic, ref name, is_terminal, end } = *self;
        let offset = Offset(record.offset);
        let id = || topic.map(|topic| MessageId { topic, partition, offset }.to_string());
        if args.json && args.regex {
            let mut line = Vec::new();
            json::write_record(&mut line, id().as_deref(), partition, record)?;
            // A topic's name needs no escapes.
            return write!(out, r#"{{"topic":"{name}","#).and_then(|()| out.write_all(&line[1..]));
        } else if args.json {
            return json::write_record(out, id().as_deref(), partition, record);
        }
        let null = args.null.as_deref().unwrap_or_default().as_bytes();
        let mut write = |field: Option<&[u8]>, after: &str| {
            write_field(out, field.unwrap_or(null), after, is_terminal)
        };
        if let Some(Template(pieces)) = &args.format {
            return pieces.iter().try_for_each(|piece| match piece {
                Piece::Text(character) => write(Some(b""), character.encode_utf8(&mut [0; 4])),
                Piece::Topic => write(Some(name.as_bytes()), ""),
                Piece::Partition => write(Some(b""), &partition.to_string()),
                Piece::Offset => write(Some(b""), &record.offset.to_string()),
                Piece::Key => write(record.key, ""),
                Piece::Value => write(record.value, ""),
                Piece::Headers => record.headers.iter().enumerate().try_for_each(|(number, it)| {
                    write(Some(it.name), "=")?;
                    write(it.value, if number + 1 < record.headers.len() { "," } else { "" })
                }),
                Piece::Time => match jiff::Timestamp::from_millisecond(record.timestamp_ms) {
                    Ok(time) => write(Some(b""), &format!("{time:.3}")),
                    Err(_) => write(None, ""),
                },
                Piece::Milliseconds => write(Some(b""), &record.timestamp_ms.to_string()),
                Piece::Id => write(id().as_deref().map(str::as_bytes), ""),
            });
        }
        if args.show_id {
            write(id().as_deref().map(str::as_bytes), "\t")?;
        }
        if let Some(separator) = &args.key_separator {
            write(record.key, separator)?;
        }
        write(record.value, end)
    }
}
