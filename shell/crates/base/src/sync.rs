//! What threads share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// A panic ends only its own run, so a lock that it held still serves the others.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Slot<T> = Arc<OnceLock<Result<T, String>>>;

/// Makes each key's value once, however many threads ask for it. An error is kept too.
pub struct OnceMap<K, T>(Mutex<BTreeMap<K, Slot<T>>>);

impl<K, T> Default for OnceMap<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, T: Clone> OnceMap<K, T> {
    pub fn get(&self, key: K, make: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let slot = Arc::clone(lock(&self.0).entry(key).or_default());
        let made = slot.get_or_init(|| make().map_err(|error| format!("{error:#}")));
        made.clone().map_err(anyhow::Error::msg)
    }
}
