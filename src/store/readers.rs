//! The pool of connections for queries. If the database stops answering, a query fails instead of hanging.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyPool, Either, Execute, Executor, SqlStr};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection pool that sqlx can run queries on, with a timeout.
#[derive(Clone, Debug)]
pub struct Readers {
    pub pool: AnyPool,
    /// How long a query may take to give its next row.
    pub timeout: Duration,
}

impl Readers {
    pub async fn close(&self) {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.pool.close()).await;
    }
}

/// Runs `work`, and turns its taking longer than `limit` into a database error.
pub async fn with_timeout<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs())).into())
        }
    }
}

/// Lets `&Readers` stand wherever sqlx takes a pool. It passes each query to the pool, and adds the timeout.
impl<'p> Executor<'p> for &Readers {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Any>>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>> {
        let timeout = self.timeout;
        // Gives the next row, with the stream to continue from, as `try_unfold` expects. Each row has its own timeout.
        let next = move |mut rows: BoxStream<'e, _>| async move {
            let row = with_timeout(timeout, rows.try_next()).await?;
            Ok(row.map(|row| (row, rows)))
        };
        stream::try_unfold(self.pool.fetch_many(query), next).boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Any>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>> {
        Box::pin(with_timeout(self.timeout, self.pool.fetch_optional(query)))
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
