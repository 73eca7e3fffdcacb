//! Arrays that stay in the request's bytes: checked once, then decoded as they are iterated.

use std::marker::PhantomData;

use super::{Malformed, Reader};

/// Something that an [`Array`] can hold.
pub trait Element<'a>: Sized {
    fn read(reader: &mut Reader<'a>, version: i16) -> Result<Self, Malformed>;
}

/// An iterator over elements that are known to be well formed. Cloning it costs nothing.
#[derive(Clone, Debug)]
pub struct Array<'a, T> {
    reader: Reader<'a>,
    version: i16,
    remaining: usize,
    element: PhantomData<T>,
}

impl<'a, T: Element<'a>> Array<'a, T> {
    /// Moves `reader` past an array, checking each element and showing it to `visit`.
    #[inline(always)]
    pub(super) fn read(
        reader: &mut Reader<'a>,
        version: i16,
        mut visit: impl FnMut(T),
    ) -> Result<Self, Malformed> {
        let remaining = reader.count()?;
        let array = Self { reader: *reader, version, remaining, element: PhantomData };
        for _ in 0..remaining {
            visit(T::read(reader, version)?);
        }
        Ok(array)
    }
}

impl<'a, T: Element<'a>> Iterator for Array<'a, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.remaining = self.remaining.checked_sub(1)?;
        // `Array::read` has decoded these same bytes, so this succeeds.
        T::read(&mut self.reader, self.version).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl<'a, T: Element<'a>> ExactSizeIterator for Array<'a, T> {}
