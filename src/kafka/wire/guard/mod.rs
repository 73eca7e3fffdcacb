//! Checks a request body before `kafka-protocol` decodes it.
//!
//! That crate reserves memory for as many elements as an array claims to have, up to one for each
//! byte that is left. An element can take a hundred bytes in memory, so one request could claim
//! gigabytes. [`Layout::check`] walks the body first. A body that passes holds every element that
//! it claims, and the count returned bounds what decoding allocates.
//!
//! Tagged fields are skipped by their stated size. The crate does the same for tags that it does
//! not know, but reads a known one in place, whatever its size says. None of these requests has a
//! known tag; a layout for one that does must check that tag's contents too.

#[cfg(any(test, feature = "unstable-internals"))]
mod generated;
mod layouts;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

pub use layouts::*;

use super::{Malformed, Reader};

/// The shape of one API's requests.
#[derive(Debug)]
pub struct Layout {
    /// The versions that this layout describes.
    pub versions: RangeInclusive<i16>,
    pub first_flexible: i16,
    fields: &'static [Field],
}

/// The versions that have the field, and its type in them.
type Field = (RangeInclusive<i16>, Type);

#[derive(Debug)]
enum Type {
    /// An integer, boolean or UUID of this many bytes.
    Fixed(usize),
    String,
    NullableString,
    Bytes,
    Array(&'static Type),
    NullableArray(&'static Type),
    Struct(&'static [Field]),
    NullableStruct(&'static Type),
}

impl Layout {
    /// Returns how many array elements and tagged fields `body` has, which is at most `limit`.
    pub fn check(&self, body: &[u8], version: i16, limit: usize) -> Result<usize, Malformed> {
        if !self.versions.contains(&version) {
            return Err(Malformed::Version(version));
        }
        let reader = Reader::new(body, version >= self.first_flexible);
        let mut walk = GroupScan { reader, version, elements: 0, limit };
        walk.value(&Type::Struct(self.fields))?;
        Ok(walk.elements)
    }
}

struct GroupScan<'a> {
    reader: Reader<'a>,
    version: i16,
    elements: usize,
    limit: usize,
}

impl GroupScan<'_> {
    /// Recurses as deep as the layout nests, whatever the input.
    fn value(&mut self, of_type: &Type) -> Result<(), Malformed> {
        match *of_type {
            Type::Fixed(len) => self.reader.take(len).map(drop),
            Type::String => self.reader.string().map(drop),
            Type::NullableString => self.reader.nullable_string().map(drop),
            // The crate refuses null, before it allocates anything.
            Type::Bytes => self.reader.nullable_bytes().map(drop),
            Type::NullableStruct(inner) => {
                if self.reader.i8()? == 1 {
                    self.value(inner)
                } else {
                    Ok(())
                }
            }
            Type::Array(element) => {
                let count = self.reader.count()?;
                self.array(element, count)
            }
            Type::NullableArray(element) => {
                let count = self.reader.nullable_count()?;
                self.array(element, count.unwrap_or(0))
            }
            Type::Struct(fields) => {
                for (versions, field) in fields {
                    if versions.contains(&self.version) {
                        self.value(field)?;
                    }
                }
                let tags = self.reader.skip_tags()?;
                self.add_elements(tags)
            }
        }
    }

    fn array(&mut self, element: &Type, count: usize) -> Result<(), Malformed> {
        self.add_elements(count)?;
        (0..count).try_for_each(|_| self.value(element))
    }

    fn add_elements(&mut self, count: usize) -> Result<(), Malformed> {
        self.elements += count;
        if self.elements > self.limit {
            return Err(Malformed::TooManyElements { limit: self.limit });
        }
        Ok(())
    }
}
