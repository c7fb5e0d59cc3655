//! The connections for queries. A database that stops answering gives an error, not a wait without end.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyPool, Either, Execute, Executor, SqlStr};
use tokio::time::timeout;

const CLOSING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Readers {
    pub pool: AnyPool,
    /// For each row.
    pub patience: Duration,
}

impl Readers {
    pub async fn close(&self) {
        let _ = timeout(CLOSING, self.pool.close()).await;
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(late)?
}

impl<'p> Executor<'p> for &Readers {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Any>>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>> {
        let patience = self.patience;
        let next = move |mut rows: BoxStream<'e, _>| async move {
            Ok(within(patience, rows.try_next()).await?.map(|row| (row, rows)))
        };
        stream::try_unfold(self.pool.fetch_many(query), next).boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Any>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>> {
        Box::pin(within(self.patience, self.pool.fetch_optional(query)))
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'p: 'e,
    {
        self.pool.prepare_with(sql, parameters)
    }
}
