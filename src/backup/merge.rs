//! Makes one object of several, without what is no longer needed. It reads nothing but the bucket.

use super::archive::{Archive, Found};
use super::catalog::Merge;
use super::object::ObjectWriter;
use crate::format::backup::{Extent, Object, ObjectId};
use crate::job::Bucket;
use crate::storage::Failure;

/// `Ok(Err(_))` names an object that is damaged or missing.
pub async fn run(
    bucket: &Bucket,
    merge: &Merge,
    id: ObjectId,
) -> Result<Result<(Object, Vec<Extent>), ObjectId>, Failure> {
    let (mut archive, mut writer) = (Archive::default(), ObjectWriter::new(bucket, id, 1));
    for (object, keys) in &merge.objects {
        if archive.add(bucket, *object, |key| keys.binary_search(&key).is_ok()).await?.is_err() {
            return Ok(Err(object.id));
        }
    }
    for (&key, &floor) in &merge.floors {
        let (chain, mut damaged) = (archive.chain(key), None);
        let copy = async |found: Found| match found {
            Found::Frame(frame) => writer.push(key, frame).await,
            Found::Damage { object, .. } => {
                damaged = Some(object);
                Ok(())
            }
        };
        archive.read(&chain, floor, copy).await?;
        if let Some(object) = damaged {
            return Ok(Err(object));
        } else if let Some(last) = chain.extents().next_back() {
            writer.end_extent(key, last.bounds, chain.extents().any(|it| it.is_full));
        }
    }
    writer.finish().await.map(Ok)
}
