//! The last client. With the faults over, it has everything work once more, and reads all that there is.

use std::rc::Rc;
use std::time::Duration;

use keelmq_history::{Event, Poll};

use super::connection::Connection;
use super::context::Partition;
use super::members::{GROUP, fetch_committed};
use super::producers::append;
use super::readers::{EARLIEST, LATEST, look_up, poll, seek};
use super::transactors::{IDS, Transactor};
use super::workers;

/// Longer than anything that the injected faults has put off.
const SETTLING: Duration = Duration::from_secs(3);
const LOOKUPS_PER_TOPIC: usize = 3;

pub async fn write(mut connection: Connection) {
    connection.context.sleep(SETTLING).await;
    for id in IDS {
        let mut transactor = Transactor::init(&mut connection, id).await;
        if let Err(code) = transactor.transact(&mut connection, Some(true)).await {
            connection.context.fail(format!("the last transaction of {id} got {code:?}"));
        }
    }
    for partition in partitions(&connection) {
        append(&mut connection, &partition).await;
    }
}

pub async fn read(mut connection: Connection) {
    let context = Rc::clone(&connection.context);
    if context.scenario.workers > 0 {
        workers::drain(&mut connection).await;
    }
    context.sleep(context.pick(&[Duration::ZERO, SETTLING])).await;
    for partition in partitions(&connection) {
        scan(&mut connection, &partition).await;
        for group in IDS.into_iter().chain([GROUP]) {
            fetch_committed(&mut connection, group, &partition).await;
        }
    }
    let topics = context.topics.borrow().clone();
    for topic in topics.iter().flat_map(|topic| [topic; LOOKUPS_PER_TOPIC]) {
        let key = context.within(0..context.scenario.keys);
        while look_up(&context, &topic.topic, key).await.is_none() {
            context.sleep(SETTLING).await;
        }
    }
    for partition in partitions(&connection) {
        scan(&mut connection, &partition).await;
    }
}

fn partitions(connection: &Connection) -> Vec<Partition> {
    connection.context.topics.borrow().iter().flat_map(Partition::all_of).collect()
}

/// It starts again if retention overtakes it.
async fn scan(connection: &mut Connection, partition: &Partition) {
    loop {
        match try_scan(connection, partition).await {
            Some(scan) => return connection.context.note(Event::Scan(scan)),
            None => connection.context.sleep(SETTLING).await,
        }
    }
}

async fn try_scan(connection: &mut Connection, partition: &Partition) -> Option<Poll> {
    let (start, end) =
        (seek(connection, partition, EARLIEST).await?, seek(connection, partition, LATEST).await?);
    let mut scan = poll(connection, partition, start, true).await?.ok()?;
    while scan.next < end {
        let more = poll(connection, partition, scan.next, true)
            .await?
            .ok()
            .filter(|it| it.next > it.from)?;
        scan.records.extend(more.records);
        scan.next = more.next;
    }
    Some(scan)
}
