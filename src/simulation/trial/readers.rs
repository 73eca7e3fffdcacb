//! Consumers without a group, and look-ups by key.

use kafka_protocol::ResponseError as Code;
use keelmq_history::{Event, Poll};

use super::connection::Connection;
use super::context::{Partition, TrialContext};
use super::records::{consume, seen};
use crate::lookup::{Query, Target};
use crate::simulation::client::{fetch_request, seek_request};

pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// It follows a partition for a while, from its start or its end.
pub async fn run(mut connection: Connection) {
    while connection.context.goes_on().await {
        let (partition, is_read_committed) =
            (connection.context.any_partition(), connection.context.one_in(2));
        let which = connection.context.pick(&[EARLIEST, LATEST]);
        let mut position = seek(&mut connection, &partition, which).await;
        while let Some(from) = position
            && !connection.context.one_in(12)
            && connection.context.goes_on().await
        {
            position = advance(&mut connection, &partition, from, is_read_committed).await;
        }
        if connection.context.one_in(2) {
            let key = connection.context.within(0..connection.context.scenario.keys);
            look_up(&connection.context, partition.name(), key).await;
        }
    }
}

/// `None` if the topic is gone.
pub async fn seek(connection: &mut Connection, partition: &Partition, which: i64) -> Option<i64> {
    let request = seek_request(partition.name(), partition.index, which);
    let since = connection.context.moment();
    let response =
        connection.call_until_final(&request, |it| it.topics[0].partitions[0].error_code).await;
    let response = response
        .inspect_err(|code| connection.note_unexpected("ListOffsets", partition, code))
        .ok()?;
    let offset = response.topics[0].partitions[0].offset;
    if which == EARLIEST {
        connection.context.note_start(since, partition, offset);
    } else {
        let (topic, partition) = (partition.name().into(), partition.index);
        connection.context.note(Event::End { since, topic, partition, offset });
    }
    Some(offset)
}

/// Polls once, and returns where to go on; `None` if the topic is gone.
pub async fn advance(
    connection: &mut Connection,
    partition: &Partition,
    from: i64,
    is_read_committed: bool,
) -> Option<i64> {
    match poll(connection, partition, from, is_read_committed).await {
        Some(Ok(poll)) => {
            let next = poll.next;
            connection.context.note(Event::Poll(poll));
            Some(next)
        }
        Some(Err(Code::OffsetOutOfRange)) => {
            let start = seek(connection, partition, EARLIEST).await?;
            if start <= from {
                connection.note_unexpected(
                    "Fetch",
                    partition,
                    format!("no offset {from}, which it had given"),
                );
            }
            Some(start)
        }
        Some(Err(code)) => {
            connection.note_unexpected("Fetch", partition, code);
            None
        }
        None => {
            connection.context.back_off().await;
            Some(from)
        }
    }
}

/// `None` is worth a retry.
pub async fn poll(
    connection: &mut Connection,
    partition: &Partition,
    from: i64,
    is_read_committed: bool,
) -> Option<Result<Poll, Code>> {
    let request = fetch_request(partition.name(), partition.index, from)
        .with_isolation_level(is_read_committed.into())
        .with_max_bytes(connection.context.pick(&[1, 5_000, 1 << 20, 1 << 20]))
        .with_min_bytes(1)
        .with_max_wait_ms(connection.context.pick(&[0, 500]));
    let since = connection.context.moment();
    let data = connection.call(&request).await?.responses.remove(0).partitions.remove(0);
    Some(connection.outcome(data.error_code)?.map(|()| {
        // A leader that has been deposed, and does not know it yet, may give an earlier start with its records.
        let start_since = if connection.context.cluster.is_some() { 0 } else { since };
        connection.context.note_start(start_since, partition, data.log_start_offset);
        let (records, next) = consume(data, from);
        let (topic, partition) = (partition.name().into(), partition.index);
        Poll { since, topic, partition, is_read_committed, from, next, records }
    }))
}

/// `None` if the broker could not give a complete answer.
pub async fn look_up(context: &TrialContext, topic: &str, key: u32) -> Option<()> {
    let (since, mut found) = (context.moment(), Vec::new());
    let mut query = Query {
        target: Target::Key(key.to_le_bytes().into()),
        unix_ms: i64::MIN..=i64::MAX,
        after: None,
        max: context.pick(&[7, 1000]),
        is_uncommitted: false,
    };
    loop {
        let admin = context.any_admin()?;
        let page =
            admin.find(topic.into(), query.clone()).await.ok().filter(|it| it.errors.is_empty())?;
        found.extend(page.messages.iter().map(|(partition, it)| {
            let id = it.headers.first().and_then(|(_, value)| value.as_deref());
            (*partition as i32, seen(it.offset, id, it.key.as_deref(), it.value.as_deref()))
        }));
        query.after = page.next;
        if query.after.is_none() {
            context.note(Event::Lookup { since, topic: topic.into(), key, found });
            return Some(());
        }
    }
}
