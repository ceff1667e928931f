//! State that most connections, sessions and queues never use, and that costs them one pointer until they do.

use std::ops::{Deref, DerefMut};

/// A type with one default value that all can read. [`blank!`](crate::blank) implements it.
pub trait Blank: Default + 'static {
    fn blank() -> &'static Self;
}

#[macro_export]
macro_rules! blank {
    ($type:ty) => {
        impl $crate::Blank for $type {
            #[inline]
            fn blank() -> &'static Self {
                static BLANK: std::sync::LazyLock<$type> = std::sync::LazyLock::new(Default::default);
                &BLANK
            }
        }
    };
}

/// Reads as the default value. The first mutable borrow allocates, even if it changes nothing.
#[derive(Debug, Default)]
pub struct Lazy<T>(Option<Box<T>>);

impl<T> Lazy<T> {
    /// For a change that means nothing to a blank value.
    #[inline]
    pub fn if_used(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }
}

impl<T: Blank> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::blank())
    }
}

impl<T: Blank> DerefMut for Lazy<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_with(allocate)
    }
}

#[cold]
#[inline(never)]
fn allocate<T: Default>() -> Box<T> {
    Box::default()
}
