//! A value for the whole process, which a forked child makes anew. It is for what has threads, since a fork copies none.

use std::sync::{Mutex, PoisonError};

use crate::Result;

/// Made at its first use in each process, and never dropped.
#[derive(Debug)]
pub struct PerProcess<T: 'static>(Mutex<Option<(u32, &'static T)>>);

impl<T> PerProcess<T> {
    /// With no value yet.
    pub const fn empty() -> Self {
        Self(Mutex::new(None))
    }

    /// This process's value, or else that of `make`.
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&'static T> {
        let (mut current, process) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        match *current {
            Some((owner, value)) if owner == process => Ok(value),
            _ => Ok(current.insert((process, Box::leak(Box::new(make()?)))).1),
        }
    }
}
