//! Deleting conversations, with their threads, their content and their agents' sessions.
//!
//! A deletion takes effect with its first commit, which leaves a tombstone. All that follows can be repeated, and
//! is taken up again for as long as the tombstone is in the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::{Cluster, unless_gone};
use crate::actors::{CommandError, Delete};
use crate::model::{ConversationId, ProviderSession, TurnErrorKind, UserId, now};
use crate::notify::Topic;
use crate::store::{ConversationInfo, Tombstone, Write};

/// How long a caller waits for the content and the sessions to go. The work goes on after that.
const ERASURE_WAIT: Duration = Duration::from_secs(5);
const THREADS_AT_ONCE: usize = 16;
/// How often retention is applied, and unfinished deletions are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);
/// A node that is stopping asks for a sweep with each conversation that it frees.
const MIN_SWEEP_SPACING: Duration = Duration::from_secs(5);
/// How long an agent that fails to delete a session is asked again.
const SESSION_RETRY_PERIOD: Duration = Duration::from_hours(7 * 24);

impl Cluster {
    pub async fn delete(self: &Arc<Self>, id: ConversationId, owner: &UserId) -> Result<(), CommandError> {
        let members = self.local.store.members(id).await?;
        // This very command may have deleted it, before its reply was lost.
        unless_gone(self.ask(id, owner, Delete).await)?;
        for member in members {
            self.local.notifier.notify(Topic::List(member.user.clone()));
            self.local.notifier.notify(Topic::Inbox(member.user));
        }
        let mut deleted = self.delete_threads(id).await?;
        deleted.push(id);
        let cluster = self.clone();
        let erasing =
            self.local.activity.background_tasks.spawn_local(async move { cluster.erase_all(deleted).await });
        let _ = timeout(ERASURE_WAIT, erasing).await;
        Ok(())
    }

    /// Deletes every conversation of `owner`. Returns how many there were.
    pub async fn delete_all_of(self: &Arc<Self>, owner: &UserId) -> Result<usize, CommandError> {
        let mut count = 0;
        loop {
            let some = self.local.store.owned_by(owner).await?;
            if some.is_empty() {
                return Ok(count);
            }
            count += some.len();
            join_all(some.iter().map(|one| self.delete(one.id, owner)))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
    }

    /// Deletes conversations, for as long as it runs, once nothing has happened in them for `age`.
    pub async fn retain_for(self: Arc<Self>, age: Duration) {
        loop {
            let since = now().saturating_sub(age.as_millis() as u64);
            let old = self.local.store.untouched_since(since).await.unwrap_or_default();
            let deleted = join_all(old.iter().map(|old| self.delete(old.id, &old.owner))).await;
            if !deleted.iter().any(Result::is_ok) {
                sleep(SWEEP_INTERVAL).await;
            }
        }
    }

    /// Finishes, for as long as it runs, the deletions that a crash or a failure has cut short.
    pub(super) async fn finish_deletions(self: Arc<Self>) {
        let mut node_gone = self.local.notifier.watch(Topic::Orphans);
        while !self.local.activity.is_shutting_down() {
            self.erase_all(self.local.store.deleted_conversations().await.unwrap_or_default()).await;
            sleep(MIN_SWEEP_SPACING).await;
            let _ = timeout(SWEEP_INTERVAL, node_gone.changed()).await;
        }
    }

    /// Returns the ids of the threads. `parent` has been deleted, so it gets no more of them.
    async fn delete_threads(&self, parent: ConversationId) -> Result<Vec<ConversationId>, CommandError> {
        let threads = self.local.store.threads(parent).await?;
        let delete = async |thread: ConversationInfo| {
            unless_gone(self.ask(thread.id, &thread.owner, Delete).await).map(|()| thread.id)
        };
        stream::iter(threads).map(delete).buffer_unordered(THREADS_AT_ONCE).try_collect().await
    }

    async fn erase_all(&self, mut conversations: Vec<ConversationId>) {
        let store = &self.local.store;
        let mut with_sessions = Vec::new();
        while let Some(id) = conversations.pop() {
            let erasing = async {
                let Some(tombstone) = store.tombstone(id).await? else { return Ok(()) };
                conversations.extend(self.delete_threads(id).await?);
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
            let _ = self.local.store.write(write).await;
        }
    }

    /// Returns `false` if it is worth trying again later.
    async fn delete_session(&self, ProviderSession { provider, session }: &ProviderSession) -> bool {
        let Ok(provider) = self.local.providers.catalog.get(provider) else { return false };
        let (Some(agent), Ok(http)) = (provider.backend.agent(), provider.client_here()) else {
            return false;
        };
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
