//! Chooses the store of a test's servers, and lets a test look inside that store.
//!
//! The store is SQLite, unless `tests/cluster/run` has set the variables for PostgreSQL.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use url::Url;

use super::Greenroom;

pub const STORE_URL: &str = "GREENROOM_STORE__URL";
pub const NATS_URL: &str = "GREENROOM_CLUSTER__NATS_URL";
pub const NATS_CA_FILE: &str = "GREENROOM_CLUSTER__NATS_CA_FILE";

/// Environment variables for a server.
pub type EnvVars = BTreeMap<&'static str, String>;

pub async fn connect(url: &str) -> sqlx::Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await
}

/// Creates an empty database on the same PostgreSQL server as `url`, and returns its URL.
pub async fn new_database(url: &str) -> String {
    let name = format!("test_{:x}", rand::random::<u64>());
    let mut new_url = Url::parse(url).unwrap();
    let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
    create.execute(&mut connect(url).await.unwrap()).await.unwrap();
    new_url.set_path(&name);
    new_url.into()
}

/// Returns the variables for the store that this test run uses. If `TEST_POSTGRES` is set, each call gets a
/// new database there. If `TEST_NATS` is set too, the server joins a cluster.
pub async fn store_variables() -> EnvVars {
    let Ok(postgres) = std::env::var("TEST_POSTGRES") else { return EnvVars::new() };
    let mut variables = EnvVars::from([(STORE_URL, new_database(&postgres).await)]);
    for (name, source) in [(NATS_URL, "TEST_NATS"), (NATS_CA_FILE, "TEST_NATS_CA")] {
        if let Ok(value) = std::env::var(source) {
            variables.insert(name, value);
        }
    }
    variables
}

impl Greenroom {
    /// Opens a connection to this server's store.
    pub async fn database(&self) -> AnyConnection {
        let file = format!("sqlite://{}", self.path("data/greenroom.db").display());
        connect(self.variables.get(STORE_URL).unwrap_or(&file)).await.unwrap()
    }

    /// Returns the server's log and everything that it has stored, as one text to search for secrets.
    pub async fn stored_and_logged_text(&self) -> String {
        let files =
            std::fs::read_dir(self.path("data")).into_iter().flatten().map(|entry| entry.unwrap().path());
        let read = |file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        let mut kept: String = files.chain([self.path("log")]).map(read).collect();
        if self.variables.contains_key(STORE_URL) {
            let dump =
                sqlx::query_scalar::<_, String>("SELECT schema_to_xml('public', false, false, '')::text");
            kept += &dump.fetch_one(&mut self.database().await).await.unwrap();
        }
        kept
    }

    /// Waits until the tables of conversations, messages, attachments and search entries have `count` rows in
    /// all.
    pub async fn until_rows_left(&self, count: i64) {
        let mut database = self.database().await;
        let sql = "SELECT (SELECT COUNT(*) FROM conversations) + (SELECT COUNT(*) FROM messages)
                   + (SELECT COUNT(*) FROM attachments) + (SELECT COUNT(*) FROM search_entries)";
        super::eventually(async || {
            let left: i64 = sqlx::query_scalar(sql).fetch_one(&mut database).await.unwrap();
            (left == count).then_some(())
        })
        .await;
    }

    /// The total size of the files in the data folder, in bytes.
    pub fn disk_use(&self) -> u64 {
        let files = std::fs::read_dir(self.path("data")).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// Waits until the store has `count` checkpoints of answers in progress.
    pub async fn until_checkpoints(&self, count: i64) {
        let mut database = self.database().await;
        super::eventually(async || {
            let query = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM checkpoints");
            (query.fetch_one(&mut database).await.unwrap() == count).then_some(())
        })
        .await;
    }
}
