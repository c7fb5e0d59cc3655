//! A store in PostgreSQL, for one server or for many: its connections, its lock, and how it commits.
//!
//! Each commit begins by updating its node's row in `nodes`. That has three purposes. It shows that the node is
//! alive. It fails once the other nodes have given this one up for dead and deleted the row, which is called
//! fencing. And it tells afterwards whether a commit whose reply was lost took place.
//!
//! The *store's lock* is a PostgreSQL advisory lock that the writing connection holds. It keeps a server that is not
//! part of a cluster from using the store at the same time as any other.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use tokio::time::{Instant, sleep};
use url::Url;

use super::batch::{Batch, BatchRunner};
use super::error::StoreError;
use super::migrations::migrate;
use super::open_error::OpenError;
use super::readers::{Readers, with_timeout};
use super::sql::SqlDialect;
use super::writer::{CommitError, Committer};
use crate::config::Location;
use crate::model::NodeId;

const MAX_READER_CONNECTIONS: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for all the statements of a commit together, which may be large.
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);
/// A pooled connection that has been idle for this long is pinged before use, in case PostgreSQL has restarted.
const PING_AFTER_IDLE: Duration = Duration::from_millis(200);
/// How long a starting server waits for the store's lock. PostgreSQL takes a moment to notice that the
/// lock's last holder was killed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const LOCK_RETRY_PAUSE: Duration = Duration::from_millis(150);

/// The settings of every connection.
///
/// The timeouts free the locks of a node that is paused, and the keep-alives those of a node that has vanished.
/// The connection check ends a query that its node has given up on. Sequential scans are off because every query
/// has an index to use. A plan that is made while a table is still small would otherwise ignore the index, and be kept.
const CONNECTION_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = '3s'; SET tcp_user_timeout = 4000;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET client_connection_check_interval = '1s';
    SET enable_seqscan = off; SET jit = off; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'";
pub const INSERT_NODE: &str = "INSERT INTO nodes (id) VALUES ($1)";

/// Which row of `nodes` is this server's. A server on its own has a row too.
#[derive(Clone)]
pub struct NodeIdentity {
    /// The row's id. It changes when the node rejoins after being fenced.
    pub node: Arc<Mutex<NodeId>>,
    /// Whether other nodes may use the store at the same time.
    pub is_shared: bool,
}

/// The connection that writes to a PostgreSQL store.
pub struct PostgresCommitter {
    pub identity: NodeIdentity,
    options: AnyConnectOptions,
    /// `None` after a failure, until the next commit connects again.
    connection: Option<AnyConnection>,
    runner: BatchRunner,
    /// The number of the latest commit that was attempted. Each commit stores its number in the node's row.
    commit_number: i64,
}

impl PostgresCommitter {
    /// Takes the store's lock, migrates the store, and adds this server to its nodes.
    pub async fn open(url: &Url, is_shared: bool) -> Result<Self, OpenError> {
        let node = NodeId::generate();
        let mut connection = connect_locked(url, is_shared).await?;
        let joining = async {
            if !is_shared {
                // The lock is exclusive, so any node that is still listed is dead.
                sqlx::query("DELETE FROM nodes").execute(&mut connection).await?;
            }
            sqlx::query(INSERT_NODE).bind(node.to_string()).execute(&mut connection).await
        };
        joining.await.map_err(|error| open_error(url, error))?;
        Ok(Self {
            identity: NodeIdentity { node: Arc::new(Mutex::new(node)), is_shared },
            options: options(url)?,
            connection: Some(connection),
            runner: BatchRunner::new(SqlDialect::Postgres),
            commit_number: 0,
        })
    }

    fn node_id(&self) -> String {
        self.identity.node.lock().to_string()
    }

    /// Takes the connection, or makes a new one. The caller puts it back only if it is still sound.
    async fn take_connection(&mut self) -> Result<AnyConnection, StoreError> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        match connect_and_try_lock(&self.options, self.identity.is_shared).await {
            // Here `Fenced` means only that the store's lock is taken, perhaps by this server's own dead connection.
            // Only a missing row in `nodes` proves that the node is fenced, so this becomes an ordinary failure.
            Err(StoreError::Fenced) => {
                Err(StoreError::Database("an earlier connection, or another server, has its lock".into()))
            }
            result => result,
        }
    }

    /// Begins a transaction, and updates this node's row in it.
    async fn begin(&mut self) -> Result<AnyConnection, StoreError> {
        // `set_config` puts the node's id in `greenroom.node` for this transaction. The rows of leases and permits take
        // their node from there.
        const UPDATE_NODE: &str = "UPDATE nodes SET seen = clock_timestamp(), commits = $2 WHERE id = $1
                             RETURNING set_config('greenroom.node', id, true)";
        let mut connection = self.take_connection().await?;
        with_timeout(CONNECT_TIMEOUT, sqlx::raw_sql("BEGIN").execute(&mut connection)).await?;
        let update = sqlx::query(UPDATE_NODE).bind(self.node_id()).bind(self.commit_number);
        let updated = with_timeout(QUERY_TIMEOUT, update.fetch_all(&mut connection)).await?;
        if updated.is_empty() { Err(StoreError::Fenced) } else { Ok(connection) }
    }

    /// Like `begin`, but tries a new connection if the kept one has died since the last commit.
    async fn begin_or_reconnect(&mut self) -> Result<AnyConnection, StoreError> {
        let had_connection = self.connection.is_some();
        match self.begin().await {
            Err(StoreError::Database(_)) if had_connection => self.begin().await,
            result => result,
        }
    }
}

impl Committer for PostgresCommitter {
    /// A failure drops the connection, which rolls the transaction back.
    async fn commit(&mut self, batch: &Batch<'_>) -> Result<(), CommitError> {
        self.commit_number += 1;
        let mut connection = self.begin_or_reconnect().await.map_err(CommitError::Failed)?;
        match with_timeout(BATCH_TIMEOUT, self.runner.run(&mut connection, batch)).await {
            Ok(()) => {}
            Err(error) if SqlDialect::Postgres.is_bad_row(&error) => {
                // The connection is sound, and is kept: a new one might find the store's lock not yet released.
                if with_timeout(QUERY_TIMEOUT, sqlx::raw_sql("ROLLBACK").execute(&mut connection))
                    .await
                    .is_ok()
                {
                    self.connection = Some(connection);
                }
                return Err(CommitError::BadRow(error.into()));
            }
            Err(error) => return Err(CommitError::Failed(error.into())),
        }
        let committed = with_timeout(QUERY_TIMEOUT, sqlx::raw_sql("COMMIT").execute(&mut connection)).await;
        // The commit may have taken place though its reply was lost. The writer then asks `was_committed`.
        committed.map_err(|error| CommitError::Unconfirmed(error.into()))?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn was_committed(&mut self) -> Result<bool, StoreError> {
        let mut connection = self.take_connection().await?;
        // `FOR SHARE` waits until the transaction in doubt has ended, one way or the other.
        let query =
            sqlx::query_scalar("SELECT commits FROM nodes WHERE id = $1 FOR SHARE").bind(self.node_id());
        let stored: Option<i64> = with_timeout(QUERY_TIMEOUT, query.fetch_optional(&mut connection)).await?;
        self.connection = Some(connection);
        match stored {
            Some(number) => Ok(number == self.commit_number),
            None => Err(StoreError::Fenced),
        }
    }

    /// Leaves the cluster, which frees this node's leases at once.
    async fn close(self) -> sqlx::Result<()> {
        let node = self.node_id();
        let Some(mut connection) = self.connection else { return Ok(()) };
        sqlx::query("DELETE FROM nodes WHERE id = $1").bind(node).execute(&mut connection).await?;
        connection.close().await
    }
}

/// The pool for queries. It connects on first use.
pub fn readers(url: &Url) -> Result<Readers, OpenError> {
    let pool = AnyPoolOptions::new()
        .max_connections(MAX_READER_CONNECTIONS)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire(false)
        .before_acquire(|connection, metadata| {
            if metadata.idle_for < PING_AFTER_IDLE {
                Box::pin(async { Ok(true) })
            } else {
                Box::pin(ping(connection))
            }
        })
        // The pool's own check on release has no timeout, and would hang on a connection that has gone silent.
        .after_release(|connection, _| Box::pin(ping(connection)))
        .after_connect(|connection, _| Box::pin(apply_settings(connection)))
        .connect_lazy_with(options(url)?);
    Ok(Readers { pool, timeout: QUERY_TIMEOUT })
}

/// Gives `true`, which tells the pool to keep the connection, if the database answers in time.
async fn ping(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    with_timeout(PING_TIMEOUT, connection.ping()).await?;
    Ok(true)
}

/// A connection that holds the store's lock, with the schema brought up to date.
pub async fn connect_locked(url: &Url, is_shared: bool) -> Result<AnyConnection, OpenError> {
    let location = Location::Postgres(url.clone());
    let options = options(url)?;
    let began = Instant::now();
    let mut connection = loop {
        match connect_and_try_lock(&options, is_shared).await {
            Ok(connection) => break connection,
            // Here `Fenced` means that the store's lock is taken.
            Err(StoreError::Fenced) if began.elapsed() < LOCK_TIMEOUT => sleep(LOCK_RETRY_PAUSE).await,
            Err(error) => return Err(open_error(url, error)),
        }
    };
    let encoding = sqlx::query_scalar("SELECT current_setting('server_encoding')").fetch_one(&mut connection);
    let encoding: String = encoding.await.map_err(|error| open_error(url, error))?;
    if !matches!(&*encoding, "UTF8" | "SQL_ASCII") {
        let cause = format!("its encoding is {encoding}. Create the database with ENCODING 'UTF8'");
        return Err(OpenError::Database(location.to_string(), cause));
    }
    migrate(&location, &mut connection).await?;
    Ok(connection)
}

/// Connects and takes the store's lock, which lasts as long as the connection. The nodes of a cluster share the
/// lock, and a server on its own excludes all others. Gives [`StoreError::Fenced`] if the lock is taken.
async fn connect_and_try_lock(
    options: &AnyConnectOptions,
    is_shared: bool,
) -> Result<AnyConnection, StoreError> {
    let mut connection = connect_with(options).await?;
    let query = sqlx::query_scalar(if is_shared {
        "SELECT pg_try_advisory_lock_shared(hashtext('greenroom store'), hashtext(current_schema()))"
    } else {
        "SELECT pg_try_advisory_lock(hashtext('greenroom store'), hashtext(current_schema()))"
    });
    let is_locked: Option<bool> = with_timeout(CONNECT_TIMEOUT, query.fetch_one(&mut connection)).await?;
    match is_locked {
        Some(true) => Ok(connection),
        Some(false) => Err(StoreError::Fenced),
        None => Err(StoreError::Database("this role may use no schema in its `search_path`".into())),
    }
}

/// A connection that takes no lock and migrates nothing, so servers may be using the store.
pub async fn connect(url: &Url) -> Result<AnyConnection, OpenError> {
    connect_with(&options(url)?).await.map_err(|error| open_error(url, error))
}

async fn connect_with(options: &AnyConnectOptions) -> sqlx::Result<AnyConnection> {
    let connecting = async {
        let mut connection = options.connect().await?;
        apply_settings(&mut connection).await?;
        Ok(connection)
    };
    with_timeout(CONNECT_TIMEOUT, connecting).await
}

async fn apply_settings(connection: &mut AnyConnection) -> sqlx::Result<()> {
    sqlx::raw_sql(CONNECTION_SETTINGS).execute(connection).await?;
    Ok(())
}

fn options(url: &Url) -> Result<AnyConnectOptions, OpenError> {
    sqlx::any::install_default_drivers();
    let mut url_with_cache = url.clone();
    // Each statement is prepared once for each number of rows, which the default cache has no room for.
    url_with_cache.query_pairs_mut().append_pair("statement-cache-capacity", "512");
    let options = AnyConnectOptions::from_url(&url_with_cache).map_err(|error| open_error(url, error))?;
    Ok(options.disable_statement_logging())
}

fn open_error(url: &Url, error: impl Into<StoreError>) -> OpenError {
    OpenError::at(&Location::Postgres(url.clone()), error)
}
