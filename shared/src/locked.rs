//! Locking a mutex without a way to panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Our mutexes guard plain bookkeeping, which stays usable if a handler panicked nearby.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
