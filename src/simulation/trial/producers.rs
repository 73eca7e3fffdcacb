//! Producers outside transactions. Each has several batches in flight.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use keelmq_history::Acks;

use super::link::{Link, outcome};
use super::records::Batch;
use super::scene::Partition;
use crate::format::batch::Sequence;
use crate::simulation::client::produced;

/// It sends each batch once, whatever becomes of it.
pub async fn plain(mut link: Link) {
    while link.scene.goes_on().await {
        let floods = link.scene.scenario.has_floods && link.scene.one_in(12);
        let count = if floods { 200 } else { link.scene.within(1..=5) };
        let batches = Vec::from_iter((0..count).map(|_| {
            let (to, acks) = (link.scene.any_partition(), link.scene.pick(&[Acks::One, Acks::All]));
            (Batch::new(&link.scene, &to, acks, None, None), to)
        }));
        batches.iter().for_each(|(batch, _)| link.send(&batch.request));
        for (batch, to) in batches {
            match answer(&mut link, &batch).await {
                Some(Ok(())) => {}
                Some(Err(code)) => link.surprise("Produce", &to, code),
                None => link.scene.back_off().await,
            }
        }
    }
}

/// It sends each batch until it is acknowledged.
pub async fn idempotent(mut link: Link) {
    let mut sequences = BTreeMap::new();
    while link.scene.goes_on().await {
        let to = link.scene.any_partition();
        let key = (to.name().to_string(), to.index);
        let mut sequence = match sequences.remove(&key) {
            Some(sequence) => sequence,
            None => new_producer(&mut link).await,
        };
        let count = link.scene.within(1..=5);
        let batch = |_| Batch::new(&link.scene, &to, Acks::All, Some(&mut sequence), None);
        let batches = (0..count).map(batch).collect();
        match deliver(&mut link, batches).await {
            Ok(()) => _ = sequences.insert(key, sequence),
            Err(code) => link.surprise("Produce", &to, code),
        }
    }
}

/// Gets one more batch into a partition.
pub async fn append(link: &mut Link, to: &Partition) {
    let mut sequence = new_producer(link).await;
    let batch = Batch::new(&link.scene, to, Acks::All, Some(&mut sequence), None);
    if let Err(code) = deliver(link, [batch].into()).await {
        link.surprise("Produce", to, code);
    }
}

async fn new_producer(link: &mut Link) -> Sequence {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = link.insist(&request, |it| it.error_code).await.unwrap();
    Sequence {
        producer_id: response.producer_id.0,
        producer_epoch: response.producer_epoch,
        base_sequence: 0,
    }
}

/// For the consecutive batches of one partition. After a refusal, all from there on are sent again.
pub async fn deliver(link: &mut Link, mut batches: VecDeque<Batch>) -> Result<(), Code> {
    loop {
        batches.iter().for_each(|batch| link.send(&batch.request));
        while let Some(batch) = batches.front()
            && let Some(result) = answer(link, batch).await
        {
            result.inspect_err(|_| link.hang_up())?;
            batches.pop_front();
        }
        if batches.is_empty() {
            return Ok(());
        }
        link.hang_up();
        link.scene.back_off().await;
    }
}

/// `None` if it is unknown, or worth a retry.
async fn answer(link: &mut Link, batch: &Batch) -> Option<Result<(), Code>> {
    let result = produced(&link.reply::<ProduceRequest>().await?);
    outcome(result.map(|offset| batch.note_ack(&link.scene, offset)).err().unwrap_or(0))
}
