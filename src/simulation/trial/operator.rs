//! A client that creates and deletes topics, deletes records, and watches the groups' offsets.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::*;
use keelmq_history::Event;

use super::link::{Link, outcome};
use super::members::recall;
use super::readers::{LATEST, seek};
use super::transactors::IDS;
use crate::simulation::client::{create_request, name};

/// Makes the first topics, and the coordinators' own.
pub async fn prepare(mut link: Link) {
    while link.scene.topics.borrow().len() < link.scene.scenario.topics {
        create(&mut link).await;
    }
    for kind in 0..2 {
        let request = FindCoordinatorRequest::default().with_key("any".into()).with_key_type(kind);
        link.insist(&request, |it| it.error_code).await.unwrap();
    }
}

pub async fn run(mut link: Link) {
    while link.scene.goes_on().await {
        let (partition, group) = (link.scene.any_partition(), link.scene.pick(&IDS));
        match link.scene.within(0..30) {
            0 if link.scene.topics.borrow().len() < 5 => create(&mut link).await,
            1 => delete(&mut link).await,
            2 | 3 => trim(&mut link).await,
            4..15 => _ = recall(&mut link, group, &partition).await,
            _ => link.scene.sleep(Duration::from_millis(100)).await,
        }
    }
}

/// It asks twice at most. A topic of unknown fate is never used.
async fn create(link: &mut Link) {
    let scene = Rc::clone(&link.scene);
    let (topic, settings) =
        scene.scenario.topic(format!("t{}", scene.number()), &mut scene.random());
    let request = create_request(&topic.topic, topic.partitions, settings);
    for _ in 0..2 {
        match link.call(&request).await.and_then(|it| outcome(it.topics[0].error_code)) {
            Some(Ok(()) | Err(Code::TopicAlreadyExists)) => {
                scene.note(Event::Topic(topic.clone()));
                return scene.topics.borrow_mut().push(Rc::new(topic));
            }
            Some(Err(code)) => panic!("{request:?} got {code:?}"),
            None => scene.back_off().await,
        }
    }
}

/// Never the first, which the group reads.
async fn delete(link: &mut Link) {
    let count = link.scene.topics.borrow().len();
    if count > 1 {
        let topic = link.scene.topics.borrow_mut().remove(link.scene.within(1..count));
        link.scene.note(Event::Delete { topic: topic.topic.clone() });
        link.call(&DeleteTopicsRequest::default().with_topic_names(vec![name(&topic.topic)])).await;
    }
}

async fn trim(link: &mut Link) {
    let at = link.scene.any_partition();
    let Some(end) = seek(link, &at, LATEST).await.filter(|_| !at.topic.is_compacted) else {
        return;
    };
    let before = (end - link.scene.pick(&[0, 20, 100, 100])).max(0);
    let partition =
        DeleteRecordsPartition::default().with_partition_index(at.index).with_offset(before);
    let topic =
        DeleteRecordsTopic::default().with_name(name(at.name())).with_partitions(vec![partition]);
    link.scene.note(Event::Trim { topic: at.name().into(), partition: at.index, before });
    let since = link.scene.moment();
    let Some(response) = link.call(&DeleteRecordsRequest::default().with_topics(vec![topic])).await
    else {
        return;
    };
    let result = &response.topics[0].partitions[0];
    match outcome(result.error_code) {
        Some(Ok(())) => link.scene.note_start(since, &at, result.low_watermark.max(before)),
        Some(Err(code)) => link.surprise("DeleteRecords", &at, code),
        None => {}
    }
}
