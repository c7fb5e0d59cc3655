//! The one rule for who may see a conversation.
//!
//! A person sees a conversation that is not deleted if they own it, or if it is shared with them. A thread has
//! no shares of its own, and is shared whenever its parent is. [`Visibility`] is that rule in SQL, and every
//! query that lists, searches or checks conversations for a person is built from it.
//!
//! A *share* is a row of the table `members`: it gives one person, a *member*, a role in one conversation.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::error::{StoreError, parse};
use super::handle::Store;
use super::sql::{id_list, parse_id};
use crate::model::{Access, ConversationId, Member, UserId};

/// The conversation whose shares apply to `conversations c`: a thread's parent, or else `c` itself.
const SHARE_SOURCE: &str = "COALESCE(c.parent, c.id)";

/// SQL conditions that hold for the rows of `conversations c` that one person may see.
pub(super) struct Visibility {
    /// The query parameter that holds the person's id, such as `$1`.
    person: &'static str,
}

impl Visibility {
    /// The conditions for the person whose id is in the query parameter `person`.
    pub fn to(person: &'static str) -> Self {
        Self { person }
    }

    /// The whole rule as one condition, for a query that finds its conversations by other means.
    pub fn condition(&self) -> String {
        let [owned, shared] = self.owned_and_shared(SHARE_SOURCE);
        format!("({owned} OR {shared})")
    }

    /// The rule for conversations that are not threads, as two conditions that an index can serve. A query that
    /// starts from the person runs once with each, and joins the results with `UNION ALL`.
    pub fn conditions_without_threads(&self) -> [String; 2] {
        self.owned_and_shared("c.id").map(|condition| format!("{condition} AND c.parent IS NULL"))
    }

    /// The two ways to see a conversation: to own it, or to be a member of the conversation `share_source`.
    fn owned_and_shared(&self, share_source: &str) -> [String; 2] {
        let person = self.person;
        let owned = format!("c.owner = {person}");
        let shared = format!("{share_source} IN (SELECT conversation FROM members WHERE member = {person})");
        // `is_deleted <> 1` means the same as `= 0`. But with `= 0`, SQLite may build a temporary index on this column,
        // and walk all of it for each row that a search considers.
        [owned, shared].map(|condition| format!("({condition} AND c.is_deleted <> 1)"))
    }
}

impl Store {
    /// What `user` may do in a conversation that belongs to `owner`. `None` if they may not see it.
    pub async fn access(
        &self,
        conversation: ConversationId,
        owner: &UserId,
        user: &UserId,
    ) -> Result<Option<Access>, StoreError> {
        Ok(self.access_to_each(&[(conversation, owner)], user).await?.remove(&conversation))
    }

    /// What `user` may do in each of `conversations`, which come with their owners. Those that the user may not
    /// see are left out. The user's own conversations cost no query.
    pub async fn access_to_each(
        &self,
        conversations: &[(ConversationId, &UserId)],
        user: &UserId,
    ) -> Result<HashMap<ConversationId, Access>, StoreError> {
        let mut access = HashMap::new();
        let mut owned_by_others = Vec::new();
        for &(conversation, owner) in conversations {
            if owner == user {
                access.insert(conversation, Access::Owner);
            } else {
                owned_by_others.push(conversation);
            }
        }
        let query = match owned_by_others[..] {
            [] => return Ok(access),
            // Most callers ask about one conversation, so that statement is worth keeping prepared. A statement with a
            // list of ids is different each time, so `persistent(false)` keeps it out of the cache.
            [only] => sqlx::query_as(shares_query("= $2")).bind(user.as_str()).bind(only.to_string()),
            _ => {
                let sql = shares_query(&format!("IN {}", id_list(&owned_by_others)));
                sqlx::query_as(sql).persistent(false).bind(user.as_str())
            }
        };
        let shares: Vec<(String, String)> = query.fetch_all(&self.readers).await?;
        for (conversation, share) in shares {
            access.insert(parse_id(&conversation)?, parse::<Member>(&share)?.role);
        }
        Ok(access)
    }

    /// The people that a conversation is shared with, in the order of their ids. The owner is not among them.
    pub async fn members(&self, conversation: ConversationId) -> Result<Vec<Member>, StoreError> {
        let sql = format!(
            "SELECT body FROM members
             WHERE conversation = (SELECT {SHARE_SOURCE} FROM conversations c WHERE c.id = $1) ORDER BY member"
        );
        self.records(sqlx::query_scalar(AssertSqlSafe(sql)).bind(conversation.to_string())).await
    }

    /// Everyone who may see a conversation that belongs to `owner`.
    pub async fn people_with_access(
        &self,
        conversation: ConversationId,
        owner: &UserId,
    ) -> Result<Vec<UserId>, StoreError> {
        let mut people = vec![owner.clone()];
        people.extend(self.members(conversation).await?.into_iter().map(|member| member.user));
        Ok(people)
    }
}

/// Selects each conversation whose id passes `id_test` and that the person `$1` may see, with their share of it.
fn shares_query(id_test: &str) -> AssertSqlSafe<String> {
    let visible = Visibility::to("$1").condition();
    AssertSqlSafe(format!(
        "SELECT c.id, m.body FROM conversations c CROSS JOIN members m
         WHERE c.id {id_test} AND m.conversation = {SHARE_SOURCE} AND m.member = $1 AND {visible}"
    ))
}
