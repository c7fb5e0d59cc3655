//! Listing and searching the conversations that a caller can see.

use super::caller::Caller;
use super::error::ConversationError;
use super::service::Conversations;
use crate::store::{ConversationInfo, ListCursor};

/// One page of a list of conversations.
pub struct ListPage {
    pub conversations: Vec<ConversationInfo>,
    /// Where the next page starts. `None` on the last page.
    pub next: Option<String>,
}

impl Conversations {
    /// The most recently active conversations after `cursor`.
    pub async fn list(
        &self,
        caller: &Caller,
        cursor: Option<ListCursor>,
        limit: u32,
    ) -> Result<ListPage, ConversationError> {
        // One more than the limit is read, to learn whether there is another page.
        let mut found = self.store.conversations(&caller.user, cursor, limit + 1).await?;
        let has_more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let next = found.last().filter(|_| has_more).map(|last| ListCursor::from(last).to_string());
        Ok(ListPage { conversations: found, next })
    }

    /// The conversations that contain `text`, the one with the latest match first, without the first `skip` of them.
    pub async fn search(
        &self,
        caller: &Caller,
        text: &str,
        skip: u32,
        limit: u32,
    ) -> Result<ListPage, ConversationError> {
        let end = skip as usize + limit as usize;
        let found = self.store.search(&caller.user, text, end + 1).await?;
        let next = (found.len() > end).then(|| end.to_string());
        let on_page: Vec<_> = found.into_iter().take(end).skip(skip as usize).collect();
        Ok(ListPage { conversations: self.store.conversation_infos(&on_page).await?, next })
    }
}
