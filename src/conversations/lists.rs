//! Listing and searching the conversations that a principal can see.

use serde::Serialize;
use utoipa::ToSchema;

use super::error::ConversationError;
use super::principal::Principal;
use super::service::Conversations;
use crate::model::Summary;
use crate::store::{ConversationInfo, ListCursor};

/// One page of a list of conversations.
pub struct ListPage {
    /// These only identify the conversations. [`Conversations::load_listed`] reads what a list shows of them.
    pub conversations: Vec<ConversationInfo>,
    /// Where the next page starts. `None` on the last page.
    pub next: Option<String>,
}

/// A conversation as a list shows it.
#[derive(Serialize, ToSchema)]
pub struct ListedConversation {
    // The conversation's title and settings, without its messages.
    #[serde(flatten)]
    summary: Summary,
    /// A turn is running or queued.
    running: bool,
}

impl Conversations {
    /// Reads the conversations that a list or a search has found. One that has been deleted since is left out.
    pub async fn load_listed(
        &self,
        found: &[ConversationInfo],
    ) -> Result<Vec<ListedConversation>, ConversationError> {
        let ids: Vec<_> = found.iter().map(|info| info.id).collect();
        let running = self.store.running(&ids).await?;
        let records = self.store.conversation_records(&ids).await?;
        let listed = records.iter().map(|record| ListedConversation {
            summary: Summary::from(record),
            running: running.contains(&record.id),
        });
        Ok(listed.collect())
    }

    /// The most recently active conversations after `cursor`.
    pub async fn list(
        &self,
        principal: &Principal,
        cursor: Option<ListCursor>,
        limit: u32,
    ) -> Result<ListPage, ConversationError> {
        // One more than the limit is read, to learn whether there is another page.
        let mut found = self.store.conversations(&principal.user, cursor, limit + 1).await?;
        let has_more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let next = found.last().filter(|_| has_more).map(|last| ListCursor::from(last).to_string());
        Ok(ListPage { conversations: found, next })
    }

    /// The conversations that contain `text`, the one with the latest match first, without the first `skip` of them.
    pub async fn search(
        &self,
        principal: &Principal,
        text: &str,
        skip: u32,
        limit: u32,
    ) -> Result<ListPage, ConversationError> {
        let end = skip as usize + limit as usize;
        let found = self.store.search(&principal.user, text, end + 1).await?;
        let next = (found.len() > end).then(|| end.to_string());
        let on_page: Vec<_> = found.into_iter().take(end).skip(skip as usize).collect();
        Ok(ListPage { conversations: self.store.conversation_infos(&on_page).await?, next })
    }
}
