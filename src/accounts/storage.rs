//! Keeps what each person's conversations hold within that person's limit.
//!
//! Only the store knows how much a person holds, and measuring that is slow. So a node does not measure before
//! every write. It measures again once it has written a fraction of the free space that it last found.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::AdmissionError;
use crate::model::UserId;
use crate::store::Store;

/// A node measures again after writing a quarter of a person's free space, since other nodes may be writing too.
const UNCHECKED_DIVISOR: u64 = 4;
const BYTES_PER_MIB: u64 = 1 << 20;

/// Checks each person's storage limit.
pub struct StorageQuotas {
    store: Store,
    accounts: Mutex<HashMap<UserId, StorageAccount>>,
}

/// What this node knows about one person's storage.
#[derive(Default)]
struct StorageAccount {
    /// The limit at the last measurement, in MiB.
    limit: Option<NonZeroU32>,
    /// The bytes that may still be written before the next measurement.
    unchecked: u64,
    /// Held during each large read of this person's conversations.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl StorageQuotas {
    pub fn new(store: Store) -> Self {
        Self { store, accounts: Mutex::default() }
    }

    /// Counts `bytes` that have been added to a conversation of `owner`.
    pub fn count(&self, owner: &UserId, bytes: usize) {
        if let Some(account) = self.accounts.lock().get_mut(owner) {
            account.unchecked = account.unchecked.saturating_sub(bytes as u64);
        }
    }

    /// Waits for the right to read a large part of the conversations of `owner`.
    ///
    /// One person's large reads run one at a time, so that they keep only one connection to the store busy.
    pub async fn lock_for_reading(&self, owner: &UserId) -> OwnedMutexGuard<()> {
        let reading = self.accounts.lock().entry(owner.clone()).or_default().reading.clone();
        reading.lock_owned().await
    }

    fn is_known_to_have_room(&self, owner: &UserId, limit: NonZeroU32) -> bool {
        self.accounts
            .lock()
            .get(owner)
            .is_some_and(|account| account.limit == Some(limit) && account.unchecked > 0)
    }

    /// Fails if the conversations of `owner` already hold `limit` MiB.
    pub(super) async fn check(&self, owner: &UserId, limit: NonZeroU32) -> Result<(), AdmissionError> {
        if self.is_known_to_have_room(owner, limit) {
            return Ok(());
        }
        // Boxed, so that the usual quick check does not carry the size of this future.
        Box::pin(self.measure_storage(owner, limit)).await
    }

    async fn measure_storage(&self, owner: &UserId, limit: NonZeroU32) -> Result<(), AdmissionError> {
        let _reading = self.lock_for_reading(owner).await;
        // Another request may have measured while this one waited for the lock.
        if self.is_known_to_have_room(owner, limit) {
            return Ok(());
        }
        let limit_bytes = u64::from(limit.get()) * BYTES_PER_MIB;
        let room = limit_bytes.saturating_sub(self.store.stored_bytes(owner).await?);
        let mut accounts = self.accounts.lock();
        let account = accounts.entry(owner.clone()).or_default();
        account.limit = Some(limit);
        account.unchecked = room.div_ceil(UNCHECKED_DIVISOR);
        if room > 0 { Ok(()) } else { Err(AdmissionError::StorageFull { limit_mib: limit.get() }) }
    }
}
