//! The last client. With the faults over, it has everything work once more, and reads all that there is.

use std::rc::Rc;
use std::time::Duration;

use keelmq_history::{Event, Poll};

use super::link::Link;
use super::members::{GROUP, recall};
use super::producers::append;
use super::readers::{EARLIEST, LATEST, look_up, poll, seek};
use super::scene::Partition;
use super::transactors::{IDS, Transactor};

/// Longer than anything that the weather has put off.
const SETTLING: Duration = Duration::from_secs(5);
const LOOKUPS_PER_TOPIC: usize = 3;

pub async fn write(mut link: Link) {
    link.scene.sleep(SETTLING).await;
    for id in IDS {
        let mut transactor = Transactor::init(&mut link, id).await;
        if let Err(code) = transactor.transact(&mut link, Some(true)).await {
            link.scene.fail(format!("the last transaction of {id} got {code:?}"));
        }
    }
    for partition in partitions(&link) {
        append(&mut link, &partition).await;
    }
}

pub async fn read(mut link: Link) {
    let scene = Rc::clone(&link.scene);
    scene.sleep(scene.pick(&[Duration::ZERO, SETTLING])).await;
    for partition in partitions(&link) {
        scan(&mut link, &partition).await;
        for group in IDS.into_iter().chain([GROUP]) {
            recall(&mut link, group, &partition).await;
        }
    }
    let topics = scene.topics.borrow().clone();
    for topic in topics.iter().flat_map(|topic| [topic; LOOKUPS_PER_TOPIC]) {
        let key = scene.within(0..scene.scenario.keys);
        while look_up(&scene, &topic.topic, key).await.is_none() {
            scene.sleep(SETTLING).await;
        }
    }
    for partition in partitions(&link) {
        scan(&mut link, &partition).await;
    }
}

fn partitions(link: &Link) -> Vec<Partition> {
    link.scene.topics.borrow().iter().flat_map(Partition::all_of).collect()
}

/// It starts again if retention overtakes it.
async fn scan(link: &mut Link, partition: &Partition) {
    loop {
        match try_scan(link, partition).await {
            Some(scan) => return link.scene.note(Event::Scan(scan)),
            None => link.scene.sleep(SETTLING).await,
        }
    }
}

async fn try_scan(link: &mut Link, partition: &Partition) -> Option<Poll> {
    let (start, end) =
        (seek(link, partition, EARLIEST).await?, seek(link, partition, LATEST).await?);
    let mut scan = poll(link, partition, start, true).await?.ok()?;
    while scan.next < end {
        let more =
            poll(link, partition, scan.next, true).await?.ok().filter(|it| it.next > it.from)?;
        scan.records.extend(more.records);
        scan.next = more.next;
    }
    Some(scan)
}
