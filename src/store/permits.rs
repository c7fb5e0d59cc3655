//! Limits that all the nodes of a cluster share, such as on a person's turns or on a provider's calls.
//!
//! Each limit is a named queue of *permits*. A node adds a permit to the end of a queue, and decides from the permits
//! ahead of it whether the limit lets it go on. A permit is *open* until its work ends.
//!
//! The table keeps older names: `holds` has the permits, and its column `line` is the name of the queue. `number`
//! gives the order of the permits, and `taken` is when each joined.

use std::collections::HashMap;
use std::time::Duration;

use ulid::Ulid;

use super::error::StoreError;
use super::handle::Store;
use super::statement::Statement;
use super::write::{Cell, Write};

/// A place in one queue. If it is dropped, or its node dies, it is removed as if it had never been taken.
pub struct ClusterPermit {
    store: Store,
    id: Ulid,
    queue: String,
    /// How much of a shared amount the permit claims, such as the tokens that a turn reserves.
    weight: u64,
    /// Whether the store may have a row for it that dropping must delete.
    is_stored: bool,
}

/// A summary of the permits that are earlier in the same queue.
#[derive(Default)]
pub struct PermitsAhead {
    /// How many have not ended.
    pub open: u32,
    /// The total weight of those that have not ended.
    pub weight: u64,
    /// How many were taken in the last minute, whether or not they have ended.
    pub recent: u32,
    /// How long ago the oldest of the `recent` permits was taken.
    pub age: Duration,
}

impl ClusterPermit {
    /// Reports what is ahead of this permit. First it joins the queue, if it has not yet, or if its row was lost
    /// when this node was fenced (given up for dead by the others).
    pub async fn ahead(&mut self) -> Result<PermitsAhead, StoreError> {
        // `own` is this permit, and `h` each one ahead of it. The columns are the fields of `PermitsAhead`, with the
        // age in milliseconds. There is no row if this permit is not stored.
        const AHEAD: &str = "SELECT COUNT(*) FILTER (WHERE h.is_open),
                COALESCE(SUM(h.weight) FILTER (WHERE h.is_open), 0)::bigint,
                COUNT(*) FILTER (WHERE h.taken > now() - interval '1 min'),
                COALESCE(MAX(extract(epoch FROM now() - h.taken) * 1000) FILTER (WHERE h.taken > now() - interval '1 min'), 0)::bigint
            FROM holds own LEFT JOIN holds h ON h.line = own.line AND h.number < own.number
            WHERE own.id = $1 GROUP BY own.id";
        loop {
            if self.is_stored {
                let query = sqlx::query_as::<_, (i64, i64, i64, i64)>(AHEAD).bind(self.id.to_string());
                if let Some((open, weight, recent, age)) = query.fetch_optional(&self.store.readers).await? {
                    let age = Duration::from_millis(age.max(0).cast_unsigned());
                    return Ok(PermitsAhead {
                        open: open as u32,
                        weight: weight.cast_unsigned(),
                        recent: recent as u32,
                        age,
                    });
                }
            }
            // Set before the write, in case this future is dropped while the write is queued.
            self.is_stored = true;
            let row =
                vec![Cell::text(self.id), Cell::text(&self.queue), Cell::Number(self.weight.cast_signed())];
            self.store.write(Write::default().with(Statement::TakePermit, row)).await?;
        }
    }

    /// Adds to `write` the change that ends this permit. The permit is then no longer open, but still counts as recent,
    /// for limits on a rate.
    pub fn end(mut self, write: Write) -> Write {
        self.is_stored = false;
        write.with(Statement::EndPermit, vec![Cell::text(self.id)])
    }
}

impl Drop for ClusterPermit {
    fn drop(&mut self) {
        if self.is_stored {
            // Unlike `EndPermit`, this removes the row, so the permit does not count as recent.
            let write = Write::default().with(Statement::DeletePermit, vec![Cell::text(self.id)]);
            // The write is queued at once, and needs nobody to wait for it.
            drop(self.store.write(write));
        }
    }
}

impl Store {
    /// A permit for the queue with this name, which it has not joined yet. `None` outside a cluster, where
    /// `queue` is not called.
    pub fn cluster_permit(&self, queue: impl FnOnce() -> String, weight: u64) -> Option<ClusterPermit> {
        self.is_shared().then(|| ClusterPermit {
            store: self.clone(),
            id: Ulid::generate(),
            queue: queue(),
            weight,
            is_stored: false,
        })
    }

    /// How many permits are open in each queue.
    pub async fn open_permits(&self) -> Result<HashMap<String, i64>, StoreError> {
        let query = sqlx::query_as("SELECT line, COUNT(*) FROM holds WHERE is_open GROUP BY line");
        Ok(query.fetch_all(&self.readers).await?.into_iter().collect())
    }

    /// Deletes the permits that have ended and no longer count as recent.
    pub async fn delete_old_permits(&self) -> Result<(), StoreError> {
        let sql = "DELETE FROM holds WHERE id IN (
            SELECT id FROM holds WHERE NOT is_open AND taken < now() - interval '1 min' FOR UPDATE SKIP LOCKED)";
        sqlx::query(sql).execute(&self.readers).await?;
        Ok(())
    }
}
