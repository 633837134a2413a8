//! Keeps what an idle conversation is not using as one run of bytes. They never leave the process.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A `T` that wakes by itself when it is used.
pub struct Resting<T> {
    awake: OnceLock<T>,
    packed: Box<[u8]>,
}

impl<T: Serialize + DeserializeOwned> Resting<T> {
    pub fn new(value: T) -> Self {
        Self { awake: value.into(), packed: Box::default() }
    }

    /// Packs the value until its next use.
    pub fn shrink_to_fit(&mut self) {
        if let Some(Ok(bytes)) = self.awake.get().map(|value| postcard::to_io(value, Vec::new())) {
            // A copy, since cutting the buffer down would leave a hole beside it in the heap.
            *self = Self { awake: OnceLock::new(), packed: bytes.as_slice().into() };
        }
    }

    #[cold]
    fn unpacked(&self) -> T {
        postcard::from_bytes(&self.packed).expect("it reads what it wrote")
    }
}

impl<T: Serialize + DeserializeOwned + Default> Default for Resting<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Serialize + DeserializeOwned> Deref for Resting<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.awake.get_or_init(|| self.unpacked())
    }
}

impl<T: Serialize + DeserializeOwned> DerefMut for Resting<T> {
    fn deref_mut(&mut self) -> &mut T {
        if !self.packed.is_empty() {
            *self = Self::new(self.awake.take().unwrap_or_else(|| self.unpacked()));
        }
        self.awake.get_mut().expect("what is not packed is awake")
    }
}
