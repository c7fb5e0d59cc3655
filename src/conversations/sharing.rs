//! Sharing a conversation with other people. Its threads always have the same members.

use super::error::ConversationError;
use super::handle::ConversationHandle;
use crate::actors::{CommandError, Edit, Read, StopTurnsOfAuthor};
use crate::cluster::unless_gone;
use crate::model::{Access, AuditAction, AuditEntry, ConversationId, Invalidation, Member, UserId};
use crate::notify::Topic;
use crate::store::Write;

impl ConversationHandle {
    /// Everyone who can see the conversation, with its owner first.
    pub async fn members(&self) -> Result<Vec<Member>, ConversationError> {
        let mut members = self.conversations.store.members(self.conversation).await?;
        members.insert(0, Member { user: self.owner.clone(), role: Access::Owner });
        Ok(members)
    }

    /// Gives the person with this name or id a role, in place of any that they had.
    pub async fn share(&self, person: &str, role: Access) -> Result<Member, ConversationError> {
        self.require(Access::Owner)?;
        let conversations = &self.conversations;
        let affected = self.self_and_threads().await?;
        let member = Member { user: conversations.accounts.users.find(person)?.id.clone(), role };
        if member.role == Access::Owner || member.user == self.owner {
            return Err(ConversationError::CannotChangeOwner);
        }
        for &id in &affected {
            // From now on, each user message names its author.
            let mark_as_shared = Edit { share: true, ..Edit::default() };
            match conversations.cluster.ask(id, &self.owner, mark_as_shared).await {
                // A thread may have been deleted meanwhile.
                Err(CommandError::Gone) if id != self.conversation => {}
                marked => marked?,
            }
        }
        let detail = format!("{} as {}", member.user, member.role.as_str());
        let entry = AuditEntry::new(&self.owner, AuditAction::Shared, self.conversation, detail);
        conversations.store.write(Write::default().share(self.conversation, &member).audit(&entry)).await?;
        self.notify_access_changed(&member.user);
        // Only a viewer ranks below a writer.
        if member.role < Access::Writer {
            self.withdraw_queued_messages(&affected, &member.user).await?;
        }
        Ok(member)
    }

    /// Takes the access of the person with this name or id away, and ends their subscriptions. The owner may remove
    /// any member, and a member may remove themselves.
    pub async fn unshare(&self, person: &str) -> Result<(), ConversationError> {
        let conversations = &self.conversations;
        let user = conversations.accounts.users.find(person)?.id.clone();
        if user != self.principal.user {
            self.require(Access::Owner)?;
        }
        if user == self.owner {
            return Err(ConversationError::CannotRemoveOwner);
        }
        let affected = self.self_and_threads().await?;
        let entry =
            AuditEntry::new(&self.principal.user, AuditAction::Unshared, self.conversation, user.as_str());
        let write = Write::default().unshare(self.conversation, &user).audit(&entry);
        let invalidation = Invalidation::Unshared { conversations: affected.clone(), user: user.clone() };
        // This commits the write, and waits for the other nodes to end the person's subscriptions. `evict` does so
        // here.
        conversations.notifier.peers.publish(&conversations.store, write, &invalidation).await?;
        conversations.directory.evict(&affected, &user);
        self.notify_access_changed(&user);
        self.withdraw_queued_messages(&affected, &user).await
    }

    /// The ids of the conversations that a change of members applies to. Fails if this one is a thread.
    async fn self_and_threads(&self) -> Result<Vec<ConversationId>, ConversationError> {
        if self.ask(Read).await?.conversation.parent.is_some() {
            return Err(ConversationError::ThreadHasNoMembers);
        }
        let threads = self.threads().await?;
        Ok(threads.iter().map(|thread| thread.id).chain([self.conversation]).collect())
    }

    fn notify_access_changed(&self, user: &UserId) {
        self.conversations.notifier.notify(Topic::Inbox(user.clone()));
        self.conversations.notifier.notify(Topic::List(user.clone()));
    }

    /// Cancels the messages that `author` has queued, since they may no longer write. A running turn goes on.
    async fn withdraw_queued_messages(
        &self,
        affected: &[ConversationId],
        author: &UserId,
    ) -> Result<(), ConversationError> {
        for &id in affected {
            let stop = StopTurnsOfAuthor { author: author.clone(), includes_running: false };
            unless_gone(self.conversations.cluster.ask(id, &self.owner, stop).await)?;
        }
        Ok(())
    }
}
