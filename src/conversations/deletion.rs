//! Deleting conversations, with their threads, their content and their agents' sessions.
//!
//! A deletion takes effect with its first commit, which leaves a tombstone. All that follows can be repeated, and
//! is resumed for as long as the tombstone is in the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::service::Conversations;
use crate::actors::{CommandError, Delete};
use crate::cluster::unless_gone;
use crate::model::{ConversationId, ProviderSession, TurnErrorKind, UserId, now};
use crate::notify::Topic;
use crate::store::{ConversationInfo, Tombstone, Write};

/// How long [`Conversations::delete`] waits for the content and the sessions to be erased. The work goes on after that.
const ERASURE_WAIT: Duration = Duration::from_secs(5);
const THREADS_AT_ONCE: usize = 16;
/// The time between sweeps. A sweep looks for conversations that are too old to keep, or for unfinished deletions.
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);
/// The least time between sweeps. A node that shuts down triggers one with each conversation that it releases.
const MIN_SWEEP_SPACING: Duration = Duration::from_secs(5);
/// How long an agent that fails to delete a session is asked again.
const SESSION_RETRY_PERIOD: Duration = Duration::from_hours(7 * 24);

impl Conversations {
    /// Deletes a conversation and its threads. Waits up to [`ERASURE_WAIT`] for their content to be erased.
    pub(super) async fn delete(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<(), CommandError> {
        // Their lists of conversations and their inboxes of cards are about to change.
        let people = self.store.people_with_access(id, owner).await?;
        // In a cluster, a command is sent again if its reply is lost, and then finds the conversation gone.
        // `unless_gone` counts that as success.
        unless_gone(self.cluster.ask(id, owner, Delete).await)?;
        for person in people {
            self.notifier.notify(Topic::List(person.clone()));
            self.notifier.notify(Topic::Inbox(person));
        }
        let mut deleted = self.delete_threads(id).await?;
        deleted.push(id);
        let conversations = self.clone();
        let erasing =
            self.activity.background_tasks.spawn_local(async move { conversations.erase_all(deleted).await });
        let _ = timeout(ERASURE_WAIT, erasing).await;
        Ok(())
    }

    /// Deletes every conversation of `owner`. Returns how many there were.
    pub async fn delete_all_of(self: &Arc<Self>, owner: &UserId) -> Result<usize, CommandError> {
        let mut count = 0;
        loop {
            let batch = self.store.owned_by(owner).await?;
            if batch.is_empty() {
                return Ok(count);
            }
            count += batch.len();
            for deleted in join_all(batch.iter().map(|owned| self.delete(owned.id, owner))).await {
                deleted?;
            }
        }
    }

    /// Runs for ever, deleting each conversation in which nothing has happened for `age`.
    pub async fn retain_for(self: Arc<Self>, age: Duration) {
        loop {
            let since = now().saturating_sub(age.as_millis() as u64);
            let old = self.store.untouched_since(since).await.unwrap_or_default();
            let deleted = join_all(old.iter().map(|old| self.delete(old.id, &old.owner))).await;
            // The store returns one batch at a time, so this goes on at once for as long as it makes progress.
            if !deleted.iter().any(Result::is_ok) {
                sleep(SWEEP_INTERVAL).await;
            }
        }
    }

    /// Runs until shutdown, finishing the deletions that a crash or an error has cut short.
    pub(super) async fn finish_deletions(self: Arc<Self>) {
        // This topic is notified when a node has died or is leaving, perhaps in the middle of a deletion.
        let mut node_gone = self.notifier.watch(Topic::Orphans);
        while !self.activity.is_shutting_down() {
            self.erase_all(self.store.deleted_conversations().await.unwrap_or_default()).await;
            sleep(MIN_SWEEP_SPACING).await;
            let _ = timeout(SWEEP_INTERVAL, node_gone.changed()).await;
        }
    }

    /// Deletes the threads of `parent` and returns their ids. `parent` is already deleted, so no new one can appear.
    async fn delete_threads(&self, parent: ConversationId) -> Result<Vec<ConversationId>, CommandError> {
        let threads = self.store.threads(parent).await?;
        let delete = async |thread: ConversationInfo| {
            unless_gone(self.cluster.ask(thread.id, &thread.owner, Delete).await).map(|()| thread.id)
        };
        stream::iter(threads).map(delete).buffer_unordered(THREADS_AT_ONCE).try_collect().await
    }

    /// Erases the content of deleted conversations, and then their agents' sessions. Errors are left to the next sweep.
    async fn erase_all(&self, mut conversations: Vec<ConversationId>) {
        let store = &self.store;
        let mut with_sessions = Vec::new();
        while let Some(id) = conversations.pop() {
            let erasing = async {
                let Some(tombstone) = store.tombstone(id).await? else { return Ok(()) };
                conversations.extend(self.delete_threads(id).await?);
                // Erasing a fork can free content in the deleted conversations that it was copied from.
                conversations.extend(store.erase(&tombstone).await?);
                if !tombstone.sessions.is_empty() {
                    with_sessions.push(tombstone);
                }
                Ok::<_, CommandError>(())
            };
            if let Err(error) = erasing.await {
                tracing::warn!(conversation = %id, %error, "a deleted conversation will be erased later");
            }
        }
        // These come last, so that an agent that does not answer delays no erasure.
        for tombstone in with_sessions {
            self.delete_sessions(tombstone).await;
        }
    }

    /// Asks the agents to delete their sessions. The tombstone keeps those that are to be tried again.
    async fn delete_sessions(&self, tombstone: Tombstone) {
        let may_retry = now().saturating_sub(tombstone.deleted_at) < SESSION_RETRY_PERIOD.as_millis() as u64;
        let mut sessions = Vec::new();
        for session in &tombstone.sessions {
            if !self.delete_session(session).await && may_retry {
                sessions.push(session.clone());
            }
        }
        if sessions != tombstone.sessions {
            // If this fails, the agents are asked again, which does no harm.
            let write = Write::default().update_tombstone(&Tombstone { sessions, ..tombstone });
            let _ = self.store.write(write).await;
        }
    }

    /// Returns `false` if the session may still exist, and it is worth trying again later.
    async fn delete_session(&self, ProviderSession { provider, session }: &ProviderSession) -> bool {
        let Ok(provider) = self.providers.catalog.get(provider) else { return false };
        let Some(agent) = provider.backend.agent() else { return false };
        // `client_here` is this thread's HTTP client for the provider.
        let Ok(http) = provider.client_here() else { return false };
        match agent.forget(&http, session).await {
            Ok(()) => true,
            // This agent has no way to delete a session.
            Err(error) if error.kind == TurnErrorKind::NotFound => true,
            Err(error) => {
                tracing::warn!(provider = &*provider.id, %error, "an agent has not deleted a session");
                false
            }
        }
    }
}
