//! How keys and values become bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CodecError, EntryId, Error, Result};

/// Turns a `T` into bytes and back. It runs on the caller's thread.
///
/// A map tells keys apart by their bytes, so equal keys must encode alike.
///
/// ```
/// use keelmq::store::{Codec, CodecError, Store};
///
/// struct Decimal;
///
/// impl Codec<u64> for Decimal {
///     fn encode(&self, value: &u64, out: &mut Vec<u8>) -> Result<(), CodecError> {
///         Ok(out.extend(value.to_string().bytes()))
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<u64, CodecError> {
///         Ok(str::from_utf8(bytes)?.parse()?)
///     }
/// }
///
/// # let directory = tempfile::tempdir_in(".")?;
/// let numbers = Store::open(&directory)?.list_with("numbers", Decimal)?;
/// numbers.push_back(&42)?;
/// assert_eq!(numbers.front()?, Some(42));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends `value` to `out`.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Reads what [`Self::encode`] has written.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError>;
}

/// The default codec: serde, in [postcard]'s stable format.
///
/// The format does not describe itself. So a type cannot gain fields once it is stored, and cannot use
/// `#[serde(flatten)]` or untagged enums. For those, write a [`Codec`] for a format such as JSON.
#[derive(Clone, Copy, Debug, Default)]
pub struct Postcard;

impl<T: Serialize + DeserializeOwned> Codec<T> for Postcard {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        Ok(postcard::to_io(value, out).map(drop)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        match postcard::take_from_bytes(bytes)? {
            (value, []) => Ok(value),
            (_, rest) => Err(format!("{} byte(s) are left over", rest.len()).into()),
        }
    }
}

/// Bytes as they are. It opens any container, whatever codec has written it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }
}

/// Encodes into `out`, whose memory it uses again.
pub(super) fn encode<T: 'static>(
    codec: &dyn Codec<T>,
    value: &T,
    limit_bytes: usize,
    mut out: Vec<u8>,
) -> Result<Vec<u8>> {
    out.clear();
    codec.encode(value, &mut out).map_err(Error::Encode)?;
    if out.len() > limit_bytes {
        Err(Error::TooLarge { bytes: out.len(), limit_bytes })
    } else {
        Ok(out)
    }
}

pub(super) fn decode<T: 'static>(
    codec: &dyn Codec<T>,
    bytes: &[u8],
    entry: Option<EntryId>,
) -> Result<T> {
    codec.decode(bytes).map_err(|cause| Error::Decode { entry, cause })
}
