//! Reads several objects of the backup as one: each partition's batches, in the order of their offsets.

use super::object::{Item, ObjectReader};
use crate::base::position::Offset;
use crate::format::backup::{Extent, Frame, Key, Object, ObjectId};
use crate::format::envelope::FormatError;
use crate::job::Bucket;
use crate::storage::Failure;

#[derive(Default)]
pub struct Archive<'a> {
    /// The oldest first.
    objects: Vec<(ObjectReader<'a>, Vec<Extent>)>,
}

/// A partition's extents from its last full one on, each with the place of its object.
pub struct Chain(Vec<(usize, Extent)>);

impl Chain {
    pub fn extents(&self) -> impl DoubleEndedIterator<Item = &Extent> {
        self.0.iter().map(|it| &it.1)
    }
}

/// What [`Archive::read`] meets.
pub enum Found<'a> {
    Frame(Frame<'a>),
    /// Some batches from this offset on are lost.
    Damage {
        object: ObjectId,
        at: u64,
        after: Offset,
    },
}

impl<'a> Archive<'a> {
    /// Adds the extents that `keeps` picks of the next object.
    pub async fn add(
        &mut self,
        bucket: &'a Bucket,
        object: Object,
        keeps: impl Fn(Key) -> bool,
    ) -> Result<Result<(), FormatError>, Failure> {
        let mut reader = ObjectReader::new(bucket, object);
        Ok(reader.index().await?.map(|mut extents| {
            extents.retain(|it| keeps(it.key));
            self.objects.push((reader, extents));
        }))
    }

    pub fn chain(&self, key: Key) -> Chain {
        let find = |(place, (_, extents)): (usize, &(_, Vec<Extent>))| {
            Some((place, extents[extents.binary_search_by_key(&key, |it| it.key).ok()?]))
        };
        let mut found = Vec::from_iter(self.objects.iter().enumerate().filter_map(find));
        found.drain(..found.iter().rposition(|it| it.1.is_full).unwrap_or(0));
        Chain(found)
    }

    /// Gives `take` the batches that reach beyond `next`, each once.
    pub async fn read(
        &mut self,
        chain: &Chain,
        mut next: Offset,
        mut take: impl AsyncFnMut(Found) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        for (place, extent) in &chain.0 {
            let (reader, mut at) = (&mut self.objects[*place].0, extent.at);
            let object = reader.object.id;
            while extent.bounds.end > next {
                match reader.next(extent, &mut at).await? {
                    Item::Frame(frame) if frame.next_offset() > next => {
                        next = frame.next_offset();
                        take(Found::Frame(frame)).await?
                    }
                    Item::Frame(_) => {}
                    Item::Damage(at) => take(Found::Damage { object, at, after: next }).await?,
                    Item::End => break,
                }
            }
        }
        Ok(())
    }
}
