//! Which store the servers of a test use. `tests/cluster/run` chooses another than SQLite.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use url::Url;

use super::Greenroom;

pub const STORE_URL: &str = "GREENROOM_STORE__URL";
pub const NATS_URL: &str = "GREENROOM_CLUSTER__NATS_URL";
pub const NATS_CA_FILE: &str = "GREENROOM_CLUSTER__NATS_CA_FILE";

pub type Variables = BTreeMap<&'static str, String>;

pub async fn connect(url: &str) -> sqlx::Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await
}

/// Returns the address of an empty database on the same server as `url`.
pub async fn new_database(url: &str) -> String {
    let (name, mut new) = (format!("test_{:x}", rand::random::<u64>()), Url::parse(url).unwrap());
    let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
    create.execute(&mut connect(url).await.unwrap()).await.unwrap();
    new.set_path(&name);
    new.into()
}

/// `TEST_POSTGRES` gives each test a database there. With `TEST_NATS`, its server is also a node.
pub async fn chosen_store() -> Variables {
    let Ok(postgres) = std::env::var("TEST_POSTGRES") else { return Variables::new() };
    let bus = [(NATS_URL, "TEST_NATS"), (NATS_CA_FILE, "TEST_NATS_CA")].into_iter();
    let bus = bus.filter_map(|(name, source)| Some((name, std::env::var(source).ok()?)));
    bus.chain([(STORE_URL, new_database(&postgres).await)]).collect()
}

impl Greenroom {
    pub async fn database(&self) -> AnyConnection {
        let file = format!("sqlite://{}", self.path("data/greenroom.db").display());
        connect(self.variables.get(STORE_URL).unwrap_or(&file)).await.unwrap()
    }

    /// The text of the log, and of all that is stored.
    pub async fn everything_kept(&self) -> String {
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

    /// Waits until the store has `count` rows of conversations and of what is in them.
    pub async fn until_rows_left(&self, count: i64) {
        let mut database = self.database().await;
        let sql = "SELECT (SELECT COUNT(*) FROM conversations) + (SELECT COUNT(*) FROM messages)
                   + (SELECT COUNT(*) FROM attachments) + (SELECT COUNT(*) FROM search_entries)";
        super::eventually(async || {
            let left: i64 = sqlx::query_scalar(sql).fetch_one(&mut database).await.unwrap();
            (left == count).then_some(())
        })
        .await
    }

    /// The bytes of the files in the data folder.
    pub fn disk_use(&self) -> u64 {
        let files = std::fs::read_dir(self.path("data")).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// Waits until the answers in progress have been saved in `count` pieces.
    pub async fn until_checkpoints(&self, count: i64) {
        let mut database = self.database().await;
        super::eventually(async || {
            let query = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM checkpoints");
            (query.fetch_one(&mut database).await.unwrap() == count).then_some(())
        })
        .await
    }
}
