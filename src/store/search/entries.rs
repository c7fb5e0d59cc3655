//! Search entries: adding them, and reading the text that they stand for.
//!
//! An *entry* is a numbered row of `search_entries`. It stands for one finished turn, or for a conversation's title.
//! It holds no text itself. A background task, the *indexer*, reads the text of new entries and adds it to the index.

use sqlx::{Any, AssertSqlSafe, Executor};

use super::terms;
use crate::model::{Conversation, ConversationId, Message, MessageId};
use crate::store::error::{StoreError, parse};
use crate::store::sql::SqlDialect;
use crate::store::statement::Statement;
use crate::store::write::{Cell, Write, json};

/// How many entries the indexer takes at a time.
pub const INDEX_BATCH: i64 = 500;

/// A `FROM` clause that joins each entry `e` with its conversation `c`. An entry for a turn also has its answer `a` and
/// its user message `q`, which are null for a title.
pub const ENTRIES: &str = "search_entries e
    JOIN conversations c ON c.id = e.conversation
    LEFT JOIN messages a ON a.conversation = e.conversation AND a.id = e.answer
    LEFT JOIN messages q ON q.conversation = e.conversation AND q.id = a.parent";
/// The columns of [`ENTRIES`] that make a [`SizedEntry`].
pub const SIZE_COLUMNS: &str = "e.number,
    CAST(COALESCE(octet_length(a.body) + octet_length(q.body), octet_length(c.body)) AS BIGINT)";

/// An entry's number, and the bytes that reading it takes.
pub type SizedEntry = (i64, i64);

pub fn entry_size(&(_, size): &SizedEntry) -> usize {
    size as usize
}

impl Write {
    /// Makes the turn that ended in `answer` searchable. With no answer, makes the title searchable.
    pub fn searchable(self, conversation: ConversationId, answer: Option<MessageId>) -> Self {
        self.with(Statement::SearchEntry, vec![Cell::text(conversation), Cell::optional_text(answer)])
    }
}

/// The stored records that an entry stands for, as JSON.
pub enum EntryContent {
    Title { conversation: String },
    Turn { user_message: String, answer: String },
}

impl EntryContent {
    /// All that a search can find in the entry, *folded*: without case or accents, as text is compared.
    pub fn folded_text(&self) -> Result<String, StoreError> {
        match self {
            Self::Title { conversation } => {
                let title = parse::<Conversation>(conversation)?.title;
                Ok(terms::fold(&title.unwrap_or_default()))
            }
            Self::Turn { user_message, answer } => {
                let user_message: Message = parse(user_message)?;
                let answer: Message = parse(answer)?;
                let documents = user_message.attached.items.iter().filter(|item| !item.is_image());
                let mut texts: Vec<_> = documents.map(|item| terms::fold(&item.title)).collect();
                texts.push(terms::fold(&user_message.joined_text()));
                texts.push(terms::fold(&answer.joined_text()));
                Ok(texts.join("\n"))
            }
        }
    }

    /// The text to index. A record that cannot be read has none, so that it does not hold up later entries.
    pub fn text_to_index(&self) -> String {
        self.folded_text().unwrap_or_default()
    }
}

/// An SQL test for being in `$1`, which is a JSON array of numbers.
pub fn in_number_list(dialect: SqlDialect) -> &'static str {
    match dialect {
        SqlDialect::Sqlite => "IN (SELECT value FROM json_each($1))",
        SqlDialect::Postgres => "= ANY (translate($1, '[]', '{}')::bigint[])",
    }
}

/// Reads the entries of `batch`, and returns each one's number with what `examine` makes of it. `examine` runs on
/// the blocking pool, so that it delays no answer that is streaming.
pub async fn read_entries<T: Send + 'static>(
    dialect: SqlDialect,
    executor: impl Executor<'_, Database = Any>,
    batch: &[SizedEntry],
    examine: impl Fn(&EntryContent) -> Result<T, StoreError> + Send + 'static,
) -> Result<Vec<(i64, T)>, StoreError> {
    let numbers: Vec<_> = batch.iter().map(|(number, _)| number).collect();
    // A deleted conversation has no title any more, but its turns may live on in forks.
    let sql = format!(
        "SELECT e.number, COALESCE(a.body, c.body), q.body FROM {ENTRIES}
         WHERE e.number {} AND (a.id IS NOT NULL OR c.is_deleted = 0)",
        in_number_list(dialect)
    );
    let query = sqlx::query_as::<_, (i64, String, Option<String>)>(AssertSqlSafe(sql));
    let rows = query.bind(json(&numbers)).fetch_all(executor).await?;
    let examine_all = move || {
        let mut results = Vec::with_capacity(rows.len());
        for (number, body, user_message) in rows {
            let content = match user_message {
                Some(user_message) => EntryContent::Turn { user_message, answer: body },
                None => EntryContent::Title { conversation: body },
            };
            results.push((number, examine(&content)?));
        }
        Ok(results)
    };
    // The task fails only if it panics or the runtime is shutting down. Both are reported as a closed store.
    tokio::task::spawn_blocking(examine_all).await.map_err(|_| StoreError::Closed)?
}

/// What the indexer has left to do after one batch.
pub enum Backlog {
    /// More entries may be waiting.
    More,
    Empty,
}

impl Backlog {
    /// The backlog after a batch of `count` entries. Only a full batch can have left some behind.
    pub fn after_batch_of(count: usize) -> Self {
        if count as i64 == INDEX_BATCH { Self::More } else { Self::Empty }
    }
}
