//! A client that creates and deletes topics, deletes records, and watches the groups' offsets.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::*;
use keelmq_history::Event;

use super::connection::Connection;
use super::members::fetch_committed;
use super::readers::{LATEST, seek};
use super::transactors::IDS;
use super::workers;
use crate::simulation::client::{create_request, name};

pub const ELECTED: &str = "leaders elected on request";

/// Makes the first topics, and the coordinators' own.
pub async fn prepare(mut connection: Connection) {
    while connection.context.topics.borrow().len() < connection.context.scenario.topics {
        create(&mut connection).await;
    }
    for kind in 0..2 {
        let request = FindCoordinatorRequest::default().with_key("any".into()).with_key_type(kind);
        connection.call_until_final(&request, |it| it.error_code).await.unwrap();
    }
    if connection.context.scenario.workers > 0 {
        workers::prepare(&mut connection).await;
    }
}

pub async fn run(mut connection: Connection) {
    while connection.context.goes_on().await {
        let (partition, group) =
            (connection.context.any_partition(), connection.context.pick(&IDS));
        match connection.context.within(0..30) {
            0 if connection.context.topics.borrow().len() < 5 => create(&mut connection).await,
            1 => delete(&mut connection).await,
            2 | 3 => trim(&mut connection).await,
            4..8 if connection.context.cluster.is_some() => elect(&mut connection).await,
            4..15 => _ = fetch_committed(&mut connection, group, &partition).await,
            _ => connection.context.sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn elect(connection: &mut Connection) {
    let response =
        connection.call(&ElectLeadersRequest::default().with_topic_partitions(None)).await;
    for result in response
        .iter()
        .flat_map(|it| &it.replica_election_results)
        .flat_map(|it| &it.partition_result)
    {
        match Code::try_from_code(result.error_code) {
            None => connection.context.count(ELECTED),
            Some(Code::PreferredLeaderNotAvailable) => {}
            Some(code) => connection.context.fail(format!("an election got {code:?}")),
        }
    }
}

/// It asks twice at most. A topic of unknown fate is never used.
async fn create(connection: &mut Connection) {
    let context = Rc::clone(&connection.context);
    let (mut topic, settings) =
        context.scenario.topic(format!("t{}", context.number()), &mut context.random());
    topic.is_replicated = context.cluster.is_some();
    let request = create_request(&topic.topic, topic.partitions, settings);
    for _ in 0..2 {
        match connection
            .call(&request)
            .await
            .and_then(|it| connection.outcome(it.topics[0].error_code))
        {
            Some(Ok(()) | Err(Code::TopicAlreadyExists)) => {
                context.note(Event::Topic(topic.clone()));
                return context.topics.borrow_mut().push(Rc::new(topic));
            }
            Some(Err(code)) => panic!("{request:?} got {code:?}"),
            None => context.back_off().await,
        }
    }
}

/// Never the first, which the group reads.
async fn delete(connection: &mut Connection) {
    let count = connection.context.topics.borrow().len();
    if count > 1 {
        let topic =
            connection.context.topics.borrow_mut().remove(connection.context.within(1..count));
        connection.context.note(Event::Delete { topic: topic.topic.clone() });
        connection
            .call(&DeleteTopicsRequest::default().with_topic_names(vec![name(&topic.topic)]))
            .await;
    }
}

async fn trim(connection: &mut Connection) {
    let at = connection.context.any_partition();
    let Some(end) = seek(connection, &at, LATEST).await.filter(|_| !at.topic.is_compacted) else {
        return;
    };
    let before = (end - connection.context.pick(&[0, 20, 100, 100])).max(0);
    let partition =
        DeleteRecordsPartition::default().with_partition_index(at.index).with_offset(before);
    let topic =
        DeleteRecordsTopic::default().with_name(name(at.name())).with_partitions(vec![partition]);
    connection.context.note(Event::Trim { topic: at.name().into(), partition: at.index, before });
    let since = connection.context.moment();
    let Some(response) =
        connection.call(&DeleteRecordsRequest::default().with_topics(vec![topic])).await
    else {
        return;
    };
    let result = &response.topics[0].partitions[0];
    match connection.outcome(result.error_code) {
        Some(Ok(())) => connection.context.note_start(since, &at, result.low_watermark.max(before)),
        Some(Err(code)) => connection.note_unexpected("DeleteRecords", &at, code),
        None => {}
    }
}
