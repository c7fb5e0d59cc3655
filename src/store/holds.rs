//! Lines that all nodes share. Each node takes a place, and judges by what is ahead of it.

use std::collections::HashMap;
use std::time::Duration;

use ulid::Ulid;

use super::write::{Cell, Statement, id};
use super::{Store, StoreError, Write};

/// A place in a line. Dropping it leaves no trace, and so does its node's death.
pub struct ClusterPermit {
    store: Store,
    id: Ulid,
    line: String,
    weight: u64,
    is_stored: bool,
}

/// The earlier places in one line.
#[derive(Default)]
pub struct Ahead {
    pub open: u32,
    /// Of the open ones.
    pub weight: u64,
    /// Those that were taken in the last minute, open or ended, and the age of the first.
    pub recent: u32,
    pub age: Duration,
}

impl ClusterPermit {
    /// Takes the place, if need be.
    pub async fn ahead(&mut self) -> Result<Ahead, StoreError> {
        const AHEAD: &str = "SELECT COUNT(*) FILTER (WHERE h.is_open),
                COALESCE(SUM(h.weight) FILTER (WHERE h.is_open), 0)::bigint,
                COUNT(*) FILTER (WHERE h.taken > now() - interval '1 min'),
                COALESCE(MAX(extract(epoch FROM now() - h.taken) * 1000) FILTER (WHERE h.taken > now() - interval '1 min'), 0)::bigint
            FROM holds own LEFT JOIN holds h ON h.line = own.line AND h.number < own.number
            WHERE own.id = $1 GROUP BY own.id";
        loop {
            if std::mem::replace(&mut self.is_stored, true) {
                let query = sqlx::query_as::<_, (i64, i64, i64, i64)>(AHEAD).bind(self.id.to_string());
                if let Some((open, weight, recent, age)) = query.fetch_optional(&self.store.readers).await? {
                    let age = Duration::from_millis(age.max(0).cast_unsigned());
                    return Ok(Ahead {
                        open: open as u32,
                        weight: weight.cast_unsigned(),
                        recent: recent as u32,
                        age,
                    });
                }
            }
            let row = vec![id(self.id), id(&self.line), Cell::Number(self.weight.cast_signed())];
            self.store.write(Write::default().with(Statement::ClusterPermit, row)).await?;
        }
    }

    /// Frees it with `write`. It still counts as recent.
    pub fn end(mut self, write: Write) -> Write {
        self.is_stored = false;
        write.with(Statement::EndHold, vec![id(self.id)])
    }
}

impl Drop for ClusterPermit {
    fn drop(&mut self) {
        if self.is_stored {
            drop(self.store.write(Write::default().with(Statement::DeleteHold, vec![id(self.id)])));
        }
    }
}

impl Store {
    /// `None` unless the store is shared.
    pub fn hold(&self, line: impl FnOnce() -> String, weight: u64) -> Option<ClusterPermit> {
        self.is_shared().then(|| ClusterPermit {
            store: self.clone(),
            id: Ulid::generate(),
            line: line(),
            weight,
            is_stored: false,
        })
    }

    /// How many places are open in each line.
    pub async fn open_holds(&self) -> Result<HashMap<String, i64>, StoreError> {
        let query = sqlx::query_as("SELECT line, COUNT(*) FROM holds WHERE is_open GROUP BY line");
        Ok(query.fetch_all(&self.readers).await?.into_iter().collect())
    }

    pub async fn forget_old_holds(&self) -> Result<(), StoreError> {
        let old = "DELETE FROM holds WHERE id IN (
            SELECT id FROM holds WHERE NOT is_open AND taken < now() - interval '1 min' FOR UPDATE SKIP LOCKED)";
        Ok(sqlx::query(old).execute(&self.readers).await.map(drop)?)
    }
}
