//! A store in PostgreSQL, for one server or for many.
//!
//! Each commit begins by updating its node's row. That shows that the node is alive, fails once the node
//! has been given up for dead, and tells afterwards whether a commit whose reply was lost took place.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use tokio::time::{Instant, sleep};
use url::Url;

use super::batch::{Batch, Statements};
use super::readers::{Readers, within};
use super::writer::{Committer, Failed};
use super::{Dialect, Location, OpenError, StoreError};
use crate::model::NodeId;

const READERS: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// For all the statements of a commit, which may be large.
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);
/// A reader that has been idle for this long may have outlived a restart.
const DOUBTFUL_AGE: Duration = Duration::from_millis(200);
/// PostgreSQL takes a moment to notice that a server was killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// The timeouts free the locks of a paused node, and the keep-alives those of one that has vanished. The
/// check ends a query that its node has given up on. Every
/// query has an index, which a plan that is made while its table is small would otherwise pass over.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '3s'; SET tcp_user_timeout = 4000;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET client_connection_check_interval = '1s';
    SET enable_seqscan = off; SET jit = off; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'";
pub const JOIN: &str = "INSERT INTO nodes (id) VALUES ($1)";

/// This server's standing in the store.
#[derive(Clone)]
pub struct Tenancy {
    pub node: Arc<Mutex<NodeId>>,
    pub is_shared: bool,
}

pub struct Writer {
    pub tenancy: Tenancy,
    options: AnyConnectOptions,
    /// Absent after a failure, until the next commit.
    connection: Option<AnyConnection>,
    statements: Statements,
    commits: i64,
}

impl Writer {
    pub async fn open(url: &Url, is_shared: bool) -> Result<Self, OpenError> {
        let (location, node) = (Location::Postgres(url.clone()), NodeId::generate());
        let mut connection = occupy(url, is_shared).await?;
        let joining = async {
            if !is_shared {
                sqlx::query("DELETE FROM nodes").execute(&mut connection).await?;
            }
            sqlx::query(JOIN).bind(node.to_string()).execute(&mut connection).await
        };
        joining.await.map_err(|error| location.failed(error))?;
        Ok(Self {
            tenancy: Tenancy { node: Arc::new(node.into()), is_shared },
            options: options(url)?,
            connection: Some(connection),
            statements: Statements::new(Dialect::Postgres),
            commits: 0,
        })
    }

    async fn take_connection(&mut self) -> Result<AnyConnection, StoreError> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            // Only the node's row can say that another has taken over.
            None => match lock(connect(&self.options).await?, self.tenancy.is_shared).await {
                Err(StoreError::Fenced) => {
                    Err(StoreError::Database("an earlier connection, or another server, has its lock".into()))
                }
                locked => locked,
            },
        }
    }

    /// Returns a connection with a transaction open.
    async fn begin(&mut self) -> Result<AnyConnection, StoreError> {
        const FENCE: &str = "UPDATE nodes SET seen = clock_timestamp(), commits = $2 WHERE id = $1
                             RETURNING set_config('greenroom.node', id, true)";
        let (mut connection, node) = (self.take_connection().await?, self.tenancy.node.lock().to_string());
        within(CONNECT_TIMEOUT, sqlx::raw_sql("BEGIN").execute(&mut connection)).await?;
        let own = within(
            QUERY_TIMEOUT,
            sqlx::query(FENCE).bind(node).bind(self.commits).fetch_all(&mut connection),
        )
        .await?;
        if own.is_empty() { Err(StoreError::Fenced) } else { Ok(connection) }
    }

    async fn prepare(&mut self, batch: Batch) -> Result<AnyConnection, StoreError> {
        let may_be_stale = self.connection.is_some();
        let mut connection = match self.begin().await {
            Err(StoreError::Database(_)) if may_be_stale => self.begin().await?,
            begun => begun?,
        };
        within(BATCH_TIMEOUT, self.statements.run(&mut connection, batch)).await?;
        Ok(connection)
    }
}

impl Committer for Writer {
    /// A failure drops the connection, and that rolls the transaction back.
    async fn commit(&mut self, batch: Batch) -> Result<(), Failed> {
        self.commits += 1;
        let mut connection = self.prepare(batch).await?;
        let committed = within(QUERY_TIMEOUT, sqlx::raw_sql("COMMIT").execute(&mut connection)).await;
        committed.map_err(|error| Failed::Perhaps(error.into()))?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn was_committed(&mut self) -> Result<bool, StoreError> {
        let (mut connection, node) = (self.take_connection().await?, self.tenancy.node.lock().to_string());
        // The lock waits for that transaction to end.
        let query = sqlx::query_scalar("SELECT commits FROM nodes WHERE id = $1 FOR SHARE").bind(node);
        let last: Option<i64> = within(QUERY_TIMEOUT, query.fetch_optional(&mut connection)).await?;
        self.connection = Some(connection);
        last.map(|last| last == self.commits).ok_or(StoreError::Fenced)
    }

    async fn close(self) -> sqlx::Result<()> {
        let (Some(mut connection), node) = (self.connection, self.tenancy.node.lock().to_string()) else {
            return Ok(());
        };
        sqlx::query("DELETE FROM nodes WHERE id = $1").bind(node).execute(&mut connection).await?;
        connection.close().await
    }
}

pub fn readers(url: &Url) -> Result<Readers, OpenError> {
    let pool = AnyPoolOptions::new()
        .max_connections(READERS)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        .before_acquire(|connection, age| match age.idle_for < DOUBTFUL_AGE {
            true => Box::pin(async { Ok(true) }),
            false => Box::pin(check(connection)),
        })
        // The pool's own check would wait for ever on a connection that has gone silent.
        .after_release(|connection, _| Box::pin(check(connection)))
        .after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        })
        .connect_lazy_with(options(url)?);
    Ok(Readers { pool, patience: QUERY_TIMEOUT })
}

async fn check(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    within(PING_TIMEOUT, connection.ping()).await.map(|()| true)
}

/// A connection that holds the store's lock, with the schema up to date.
pub async fn occupy(url: &Url, is_shared: bool) -> Result<AnyConnection, OpenError> {
    let (location, options, began) = (Location::Postgres(url.clone()), options(url)?, Instant::now());
    let mut connection = loop {
        match async { lock(connect(&options).await?, is_shared).await }.await {
            Err(StoreError::Fenced) if began.elapsed() < LOCK_PATIENCE => sleep(LOCK_PATIENCE / 20).await,
            locked => break locked.map_err(|error| location.failed(error))?,
        }
    };
    let encoding = sqlx::query_scalar("SELECT current_setting('server_encoding')").fetch_one(&mut connection);
    let encoding: String = encoding.await.map_err(|error| location.failed(error))?;
    if !matches!(&*encoding, "UTF8" | "SQL_ASCII") {
        let cause = format!("its encoding is {encoding}. Create the database with ENCODING 'UTF8'");
        return Err(OpenError::Database(location.to_string(), cause));
    }
    location.migrate(&mut connection).await?;
    Ok(connection)
}

/// Nodes share the lock, and a server on its own excludes all others. It ends with the connection.
async fn lock(mut connection: AnyConnection, is_shared: bool) -> Result<AnyConnection, StoreError> {
    let query = sqlx::query_scalar(match is_shared {
        true => "SELECT pg_try_advisory_lock_shared(hashtext('greenroom store'), hashtext(current_schema()))",
        false => "SELECT pg_try_advisory_lock(hashtext('greenroom store'), hashtext(current_schema()))",
    });
    let is_locked: Option<bool> = within(CONNECT_TIMEOUT, query.fetch_one(&mut connection)).await?;
    match is_locked {
        Some(true) => Ok(connection),
        Some(false) => Err(StoreError::Fenced),
        None => Err(StoreError::Database("this role may use no schema in its `search_path`".into())),
    }
}

pub async fn connect_to(url: &Url) -> Result<AnyConnection, OpenError> {
    connect(&options(url)?).await.map_err(|error| Location::Postgres(url.clone()).failed(error))
}

async fn connect(options: &AnyConnectOptions) -> Result<AnyConnection, StoreError> {
    within(CONNECT_TIMEOUT, async {
        let mut connection = options.connect().await?;
        sqlx::raw_sql(SETTINGS).execute(&mut connection).await.map(|_| connection)
    })
    .await
    .map_err(Into::into)
}

fn options(url: &Url) -> Result<AnyConnectOptions, OpenError> {
    sqlx::any::install_default_drivers();
    let mut tuned = url.clone();
    // There is a statement for each number of rows.
    tuned.query_pairs_mut().append_pair("statement-cache-capacity", "512");
    let options = AnyConnectOptions::from_url(&tuned);
    Ok(options.map_err(|error| Location::Postgres(url.clone()).failed(error))?.disable_statement_logging())
}
