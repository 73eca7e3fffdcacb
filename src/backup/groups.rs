//! What a restore keeps of consumer groups: their offsets and settings. A share group keeps its kind.
//!
//! Members join again, and the offsets that open transactions have staged are void like their records.

use std::collections::BTreeMap;

use crate::base::ids::TopicPartition;
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::batch::{self, BatchBuilder, BatchError, Codec, RecordReader};
use crate::format::group::{self, Item, Value};

const BATCH_BYTES: usize = 64 * KIB;

/// One partition of the groups' topic, by the keys of its records.
#[derive(Default)]
pub struct Groups(BTreeMap<Vec<u8>, (Item, Value)>);

impl Groups {
    pub fn replay(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        let mut reader = RecordReader::new();
        for batch in batch::batches(bytes) {
            for record in reader.read(batch?)? {
                let record = record?;
                let key = record.key.unwrap_or_default();
                match group::decode(key, record.value) {
                    Ok((
                        group::Key {
                            item: item @ (Item::Offset(_) | Item::Timing | Item::Owner),
                            ..
                        },
                        Some(value),
                    )) => _ = self.0.insert(key.into(), (item, value)),
                    Ok((group::Key { item, .. }, Some(value @ Value::ShareGroup(_)))) => {
                        _ = self.0.insert(key.into(), (item, value))
                    }
                    _ => _ = self.0.remove(key),
                }
            }
        }
        Ok(())
    }

    /// Batches at offset zero. No group's offset is beyond the `end` of its partition's restored records.
    pub fn into_batches(
        self,
        end: impl Fn(TopicPartition) -> Option<Offset>,
        unix_ms: i64,
    ) -> impl Iterator<Item = Vec<u8>> {
        let (mut records, mut is_first) = (self.0.into_iter().peekable(), true);
        std::iter::from_fn(move || {
            let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
            // A coordinator reads until it has the partition's last record, so there has to be one.
            if std::mem::take(&mut is_first) && records.peek().is_none() {
                let key = group::Key { item: Item::Timing, group: String::new() };
                builder.push(unix_ms, Some(&group::encode(&key)), None, &[]);
            } else {
                records.peek()?;
            }
            while let Some((key, (item, mut value))) =
                records.next_if(|_| builder.size_bytes() < BATCH_BYTES)
            {
                if let (Item::Offset(partition), Value::Offset(committed)) = (item, &mut value) {
                    committed.offset =
                        end(partition).map_or(committed.offset, |it| it.0.min(committed.offset));
                }
                builder.push(unix_ms, Some(&key), Some(&group::encode(&value)), &[]);
            }
            builder.finish(None, &mut batch).expect("a coordinator's record fits in a batch");
            Some(batch)
        })
    }
}
