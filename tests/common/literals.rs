//! Short ways to write a request.

/// `Default::default()`, with these fields set.
#[macro_export]
macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* }) => {{
        let mut it = <$type>::default();
        $(it.$field = $value;)*
        it
    }};
}

/// A list of one such.
#[macro_export]
macro_rules! one {
    ($module:ident :: $type:ident { $($fields:tt)* }) => { vec![$crate::with!($module::$type { $($fields)* })] };
}
