//! The store by itself. With `TEST_POSTGRES` set, the tests of the writer run there instead of in SQLite.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;
use url::Url;

use super::batch::Batch;
use super::sqlite::SqliteCommitter;
use super::statement::Statement;
use super::write::Cell;
use super::writer::{CommitError, Committer};
use super::{Store, StoreError, Write, lists, migrations, sqlite};
use crate::config::Location;
use crate::model::{Conversation, ConversationId, Message, Status, UserId};

async fn new_store() -> (Store, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let location = match std::env::var("TEST_POSTGRES") {
        Ok(server) => {
            sqlx::any::install_default_drivers();
            let name = format!("test_{:x}", rand::random::<u64>());
            let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
            create.execute(&mut AnyConnection::connect(&server).await.unwrap()).await.unwrap();
            let mut url = Url::parse(&server).unwrap();
            url.set_path(&name);
            Location::Postgres(url)
        }
        Err(_) => Location::File(folder.path().join("store.db")),
    };
    (Store::open(&location, false).await.unwrap().0, folder)
}

fn conversation() -> Conversation {
    Conversation::new(UserId::owner(), "p".into(), "m".into())
}

/// A usage row of 7 tokens for the owner. With no `day`, the database rejects it.
fn usage(day: Option<&str>) -> Write {
    let mut row = vec![Cell::optional_text(day), Cell::text("owner"), Cell::text("p"), Cell::json("m")];
    row.extend([7, 0, 0].map(Cell::Number));
    Write::default().with(Statement::Usage, row)
}

async fn tokens_spent(store: &Store) -> u64 {
    store.flush().await;
    store.spent(&UserId::owner(), "2020-01-01".parse().unwrap(), "2021-01-01".parse().unwrap()).await.unwrap()
}

// The runtime of these tests has one thread, so all writes that are queued before an `await` share a commit.
#[tokio::test]
async fn a_bad_row_fails_its_own_write_and_no_other() {
    let (store, _folder) = new_store().await;
    let conversations: Vec<_> = (0..20).map(|_| conversation()).collect();
    let bad_ones = [3, 17];
    let mut writes = Vec::new();
    for (index, conversation) in conversations.iter().enumerate() {
        let mut write = Write::default().create(conversation);
        if bad_ones.contains(&index) {
            let of_no_conversation = ConversationId::generate();
            write = write.checkpoint(of_no_conversation, 0, &[]);
        }
        writes.push(store.write(write));
    }
    for (index, result) in join_all(writes).await.into_iter().enumerate() {
        let is_good = !bad_ones.contains(&index);
        assert_eq!(result.is_ok(), is_good, "{index}: {result:?}");
        assert_eq!(store.conversation(conversations[index].id).await.unwrap().is_some(), is_good, "{index}");
    }
}

#[tokio::test]
async fn usage_outlives_the_failure_of_its_write_and_a_bad_usage_row_is_dropped() {
    let (store, _folder) = new_store().await;
    store.defer(usage(None));
    store.defer(usage(Some("2020-05-01")));
    store.write(Write::default().create(&conversation())).await.unwrap();
    assert_eq!(tokens_spent(&store).await, 7);

    let doomed = usage(Some("2020-05-02")).checkpoint(ConversationId::generate(), 0, &[]);
    store.write(doomed).await.unwrap_err();
    assert_eq!(tokens_spent(&store).await, 14);
}

/// A database that is down, and counts the commits that were tried.
struct Unreachable(Arc<AtomicUsize>);

impl Committer for Unreachable {
    async fn commit(&mut self, _: &Batch<'_>) -> Result<(), CommitError> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Err(CommitError::Failed(StoreError::Database("down".into())))
    }

    async fn close(self) -> sqlx::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_store_that_fails_as_a_whole_is_not_tried_again_for_each_write() {
    let (working, _folder) = new_store().await;
    let attempts = Arc::new(AtomicUsize::new(0));
    let (store, _) =
        Store::start(Unreachable(attempts.clone()), working.readers.clone(), working.database.clone());
    let writes: Vec<_> = (0..20).map(|_| store.write(Write::default().create(&conversation()))).collect();
    assert!(join_all(writes).await.iter().all(Result::is_err));
    assert_eq!(attempts.load(Ordering::SeqCst), 1);
    assert!(!store.expects_commit_to_succeed());
}

/// SQLite's plan for `sql`, which has up to five parameters. Each step is on a line of its own.
pub async fn sqlite_plan(sql: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut store = SqliteCommitter::open(&folder.path().join("store.db")).await.unwrap();
    let mut query =
        sqlx::query_as::<_, (i64, i64, i64, String)>(AssertSqlSafe(format!("EXPLAIN QUERY PLAN {sql}")));
    for _ in 0..5 {
        query = query.bind(1_i64);
    }
    let steps = query.fetch_all(&mut store.connection).await.unwrap();
    steps.into_iter().map(|(.., step)| step + "\n").collect()
}

#[tokio::test]
async fn the_list_of_conversations_is_read_through_indexes() {
    let plan = sqlite_plan(&lists::page_sql()).await;
    assert!(plan.contains("conversations_by_activity"), "{plan}");
    assert!(
        !plan.contains("SCAN c") && !plan.contains("SCAN members") && !plan.contains("AUTOMATIC"),
        "{plan}"
    );
}

async fn count(connection: &mut AnyConnection, table: &str) -> i64 {
    let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}")));
    query.fetch_one(connection).await.unwrap()
}

#[tokio::test]
async fn a_large_erasure_leaves_the_search_index_in_several_passes_and_then_leaves_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let mut committer = SqliteCommitter::open(&path).await.unwrap();
    // 40 entries of 30,000 terms each, which is more than one pass may mark. The first entry stays.
    let fill = "INSERT INTO conversations (id, owner, updated_at, body) VALUES ('c', 'owner', 1, '{}');
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40)
        INSERT INTO search_entries (conversation) SELECT 'c' FROM n;
        INSERT INTO search_terms (rowid, terms)
        SELECT number, IIF(number = 1, 'kept', 'hunter2 ' || replace(hex(zeroblob(30000)), '00', 'a ')) FROM search_entries;
        DELETE FROM search_entries WHERE number > 1";
    sqlx::raw_sql(fill).execute(&mut committer.connection).await.unwrap();

    committer.maintain().await;
    let left_for_later = count(&mut committer.connection, "erased_search_entries").await;
    assert!((1..10).contains(&left_for_later), "{left_for_later}");

    committer.close().await.unwrap();
    // The index may store a term without the start that it shares with the term before, so this looks for the rest.
    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("unter2"));
    let mut connection = sqlite::connect(&path).await.unwrap();
    assert_eq!(count(&mut connection, "erased_search_entries").await, 0);
    assert_eq!(count(&mut connection, "search_terms('kept')").await, 1);
}

#[tokio::test]
async fn a_store_of_the_first_release_opens_whole_and_loses_only_what_was_deleted_from_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let location = Location::File(path.clone());
    sqlx::any::install_default_drivers();
    let mut old =
        sqlx::AnyConnection::connect(&format!("sqlite://{}?mode=rwc", path.display())).await.unwrap();
    // The first release had eight migrations.
    migrations::migrate_to(8, &location, &mut old).await.unwrap();
    let kept = Message { status: Status::Done, ..Message::from_user(UserId::owner(), "kept".into()) };
    let conversation =
        Conversation { head: Some(kept.id), ..Conversation::new(UserId::owner(), "p".into(), "m".into()) };
    let rows = format!(
        "INSERT INTO conversations (id, owner, updated_at, body) VALUES ('{0}', 'owner', 1, '{1}');
             INSERT INTO messages (conversation, id, is_open, body)
             VALUES ('{0}', '{2}', 0, '{3}'), ('{0}', 'gone', 0, '{4}');
             DELETE FROM messages WHERE id = 'gone'",
        conversation.id,
        serde_json::to_string(&conversation).unwrap(),
        kept.id,
        serde_json::to_string(&kept).unwrap(),
        "hunter2".repeat(10_000),
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(rows)).execute(&mut old).await.unwrap();
    old.close().await.unwrap();
    let has_deleted_text = || String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter2");
    assert!(has_deleted_text());

    let (store, _) = Store::open(&location, false).await.unwrap();
    let loaded = store.load(conversation.id).await.unwrap().unwrap();
    assert_eq!(loaded.conversation, conversation);
    assert_eq!(*loaded.branch[0], kept);
    assert!(!has_deleted_text());
}
