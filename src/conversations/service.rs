//! The entry point to all conversations, and the operations that concern no single one.

use std::sync::Arc;

use futures_util::future::join_all;

use super::error::ConversationError;
use super::principal::Principal;
use crate::accounts::Accounts;
use crate::activity::{Activity, ActivityCounts};
use crate::actors::{CommandError, Directory, StopTurnsOfAuthor};
use crate::cluster::{Cluster, unless_gone};
use crate::model::{Conversation, ConversationId, UserId};
use crate::notify::Notifier;
use crate::providers::Providers;
use crate::relay::Approvers;
use crate::store::{ConversationInfo, Store};

/// Every conversation in the store, whichever node hosts it.
pub struct Conversations {
    /// Delivers commands to a conversation's actor.
    pub(super) cluster: Arc<Cluster>,
    /// The actors and the subscribers that are on this node.
    pub(super) directory: Arc<Directory>,
    pub(super) store: Store,
    pub(super) accounts: Arc<Accounts>,
    pub(super) providers: Arc<Providers>,
    pub(super) notifier: Arc<Notifier>,
    pub(super) activity: Arc<Activity>,
    /// Knows who may decide a card.
    pub(super) approvers: Arc<Approvers>,
}

/// The result of creating a conversation.
pub enum Creation {
    Created,
    /// Nothing was created, because this other conversation of the same owner has the same key. A key is the
    /// owner's own identifier for a conversation, such as a browser tab's id.
    KeyTaken(ConversationId),
}

impl Conversations {
    /// Also starts the task that finishes the deletions that an earlier process left unfinished.
    pub fn start(cluster: Arc<Cluster>, approvers: Arc<Approvers>) -> Arc<Self> {
        let local = cluster.local().clone();
        let conversations = Arc::new(Self {
            cluster,
            directory: local.directory,
            store: local.store,
            accounts: local.accounts,
            providers: approvers.providers.clone(),
            notifier: local.notifier,
            activity: local.activity,
            approvers,
        });
        actix::spawn(conversations.clone().finish_deletions());
        conversations
    }

    /// Stores a new, empty conversation for its `owner`.
    pub async fn create(&self, new: &Conversation) -> Result<Creation, ConversationError> {
        let id = self.directory.create(new).await?;
        Ok(if id == new.id { Creation::Created } else { Creation::KeyTaken(id) })
    }

    /// Finds the principal's own conversation that has this key.
    pub async fn find_by_key(
        &self,
        principal: &Principal,
        key: &str,
    ) -> Result<Option<ConversationId>, ConversationError> {
        let found = self.store.conversation_by_key(&principal.user, key).await?;
        Ok(found.map(|conversation| conversation.id))
    }

    /// Ends this node's subscriptions that were made with a token that has since been revoked.
    pub fn evict_revoked_subscribers(&self) {
        self.directory.evict_revoked_subscribers();
    }

    /// Cancels the turns and withdraws the cards of someone who has been removed, in every conversation.
    pub async fn stop_work_of(&self, author: &UserId) -> Result<(), CommandError> {
        // A message that was admitted just before the removal may still be on its way to the store.
        self.store.flush().await;
        let stop_in = async |conversation: ConversationInfo| {
            let stop = StopTurnsOfAuthor { author: author.clone(), includes_running: true };
            // A conversation that has been deleted meanwhile counts as success.
            unless_gone(self.cluster.ask(conversation.id, &conversation.owner, stop).await)
        };
        let affected = self.store.with_work_of(author).await?;
        join_all(affected.into_iter().map(stop_in)).await.into_iter().collect()
    }

    /// How many conversations, turns and subscribers this node has now.
    pub fn counts(&self) -> ActivityCounts {
        self.directory.counts()
    }
}
