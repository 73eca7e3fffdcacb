//! Requests whose type says what their answer is.
//!
//! Requests and answers cross queues and mailboxes as enums. A [`Typed`] request pairs the request's enum
//! with an [`Expected`], a token without size that names the answer's type. The caller sends the enum, keeps
//! the token, and unpacks the answer with it. So no caller matches on an answer's variants, and the only
//! place that can meet the wrong variant is [`Expected::unpack`].

use std::any::type_name;
use std::marker::PhantomData;

/// A request of the enum `R` that is answered with a `T`.
pub struct Typed<R, T> {
    request: R,
    expected: Expected<T>,
}

impl<R, T> Typed<R, T> {
    /// Declares that `request` is answered with a `T`. Only the constructors beside `R` call this.
    pub fn new(request: R) -> Self {
        Self { request, expected: Expected(PhantomData) }
    }

    pub fn request(&self) -> &R {
        &self.request
    }

    /// The request to send, and the token with which to unpack its answer.
    pub fn split(self) -> (R, Expected<T>) {
        (self.request, self.expected)
    }
}

/// Proves that a request has been made whose answer is a `T`.
pub struct Expected<T>(PhantomData<fn() -> T>);

impl<T> Expected<T> {
    /// Takes the answer to the request that this token came with.
    #[inline]
    pub fn unpack<A>(self, answer: A) -> T
    where
        T: Unpack<A>,
    {
        T::unpack(answer).unwrap_or_else(|| wrong_answer(type_name::<T>()))
    }
}

/// A type that the answer enum `A` can carry.
pub trait Unpack<A>: Sized {
    /// Returns `None` if `answer` carries another type.
    fn unpack(answer: A) -> Option<Self>;
}

/// Implements [`Unpack`] for each of the types that an answer enum carries.
macro_rules! unpack {
    ($answer:ty { $($type:ty: $pattern:pat => $value:expr,)+ }) => {
        $(impl $crate::base::typed::Unpack<$answer> for $type {
            #[inline]
            #[allow(unreachable_patterns)]
            fn unpack(answer: $answer) -> Option<Self> {
                match answer {
                    $pattern => Some($value),
                    _ => None,
                }
            }
        })+
    };
}
pub(crate) use unpack;

#[cold]
fn wrong_answer(expected: &str) -> ! {
    panic!("a request that is declared to be answered with {expected} has got another answer")
}
