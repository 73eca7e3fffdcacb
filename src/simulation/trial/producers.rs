//! Producers outside transactions. Each has several batches in flight.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use keelmq_history::Acks;

use super::connection::Connection;
use super::context::Partition;
use super::records::Batch;
use crate::format::batch::Sequence;
use crate::simulation::client::produced;

/// It sends each batch once, whatever becomes of it.
pub async fn plain(mut connection: Connection) {
    while connection.context.goes_on().await {
        let floods = connection.context.scenario.has_floods && connection.context.one_in(12);
        let count = if floods { 200 } else { connection.context.within(1..=5) };
        let batches = Vec::from_iter((0..count).map(|_| {
            let (to, acks) = (
                connection.context.any_partition(),
                connection.context.pick(&[Acks::One, Acks::All]),
            );
            (Batch::new(&connection.context, &to, acks, None, None), to)
        }));
        batches.iter().for_each(|(batch, _)| connection.send(&batch.request));
        for (batch, to) in batches {
            match answer(&mut connection, &batch).await {
                Some(Ok(())) => {}
                Some(Err(code)) => connection.note_unexpected("Produce", &to, code),
                None => connection.context.back_off().await,
            }
        }
    }
}

/// It sends each batch until it is acknowledged.
pub async fn idempotent(mut connection: Connection) {
    let mut sequences = BTreeMap::new();
    while connection.context.goes_on().await {
        let to = connection.context.any_partition();
        let key = (to.name().to_string(), to.index);
        let mut sequence = match sequences.remove(&key) {
            Some(sequence) => sequence,
            None => new_producer(&mut connection).await,
        };
        let count = connection.context.within(1..=5);
        let batch = |_| Batch::new(&connection.context, &to, Acks::All, Some(&mut sequence), None);
        let batches = (0..count).map(batch).collect();
        match deliver(&mut connection, batches).await {
            Ok(()) => _ = sequences.insert(key, sequence),
            Err(code) => connection.note_unexpected("Produce", &to, code),
        }
    }
}

/// Gets one more batch into a partition.
pub async fn append(connection: &mut Connection, to: &Partition) {
    let mut sequence = new_producer(connection).await;
    let batch = Batch::new(&connection.context, to, Acks::All, Some(&mut sequence), None);
    if let Err(code) = deliver(connection, [batch].into()).await {
        connection.note_unexpected("Produce", to, code);
    }
}

async fn new_producer(connection: &mut Connection) -> Sequence {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = connection.call_until_final(&request, |it| it.error_code).await.unwrap();
    Sequence {
        producer_id: response.producer_id.0,
        producer_epoch: response.producer_epoch,
        base_sequence: 0,
    }
}

/// For the consecutive batches of one partition. After a refusal, all from there on are sent again.
pub async fn deliver(
    connection: &mut Connection,
    mut batches: VecDeque<Batch>,
) -> Result<(), Code> {
    loop {
        batches.iter().for_each(|batch| connection.send(&batch.request));
        while let Some(batch) = batches.front()
            && let Some(result) = answer(connection, batch).await
        {
            result.inspect_err(|_| connection.hang_up())?;
            batches.pop_front();
        }
        if batches.is_empty() {
            return Ok(());
        }
        connection.hang_up();
        connection.context.back_off().await;
    }
}

/// `None` if it is unknown, or worth a retry.
async fn answer(connection: &mut Connection, batch: &Batch) -> Option<Result<(), Code>> {
    let result = produced(&connection.reply::<ProduceRequest>().await?);
    connection.outcome(
        result.map(|offset| batch.note_ack(&connection.context, offset)).err().unwrap_or(0),
    )
}
