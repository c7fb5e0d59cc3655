//! One caller's handle to one conversation, and the role that each command needs.

use std::sync::Arc;

use super::caller::Caller;
use super::error::ConversationError;
use super::service::Conversations;
use crate::actors::{Attach, Cancel, CommandError, Detach, Edit, Fork, OpenThread, Preview, Read, Switch};
use crate::cluster::Command;
use crate::model::{Access, ConversationId, UserId};

/// A command that a caller may send through [`ConversationAccess::ask`].
pub trait CallerCommand: Command {
    /// The lowest role that may send it.
    const NEEDS: Access;
}

/// Implements [`CallerCommand`] from lines of the form `Role: Command, Command;`.
macro_rules! required_roles {
    ($($role:ident: $($command:ident),+;)+) => {$($(
        impl CallerCommand for $command {
            const NEEDS: Access = Access::$role;
        }
    )+)+};
}

required_roles! {
    Viewer: Read, Fork;
    Writer: Preview, Cancel, Attach, Detach, Switch, OpenThread;
    Owner: Edit;
}

/// A conversation that the caller has been found to have access to. Only [`Conversations::open`] makes one.
#[derive(Clone)]
pub struct ConversationAccess {
    pub caller: Caller,
    pub conversation: ConversationId,
    pub owner: UserId,
    /// The caller's role when the conversation was opened.
    role: Access,
    pub(super) conversations: Arc<Conversations>,
}

impl Conversations {
    /// A conversation that the caller may not see gives the same error as one that does not exist.
    pub async fn open(
        self: &Arc<Self>,
        caller: Caller,
        id: ConversationId,
    ) -> Result<ConversationAccess, ConversationError> {
        let owner = self.directory.owner(id).await?.ok_or(CommandError::Gone)?;
        let role = self.role_of(&caller, id, &owner).await?;
        Ok(ConversationAccess { caller, conversation: id, owner, role, conversations: self.clone() })
    }

    async fn role_of(
        &self,
        caller: &Caller,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<Access, ConversationError> {
        let role = self.store.access(id, owner, &caller.user).await?;
        if caller.is_revoked() {
            return Err(ConversationError::TokenRevoked);
        }
        Ok(role.ok_or(CommandError::Gone)?)
    }
}

impl ConversationAccess {
    /// Fails unless the caller has this role or a higher one.
    pub fn require(&self, needs: Access) -> Result<(), ConversationError> {
        check_role(self.role, needs)
    }

    /// Sends a command to the conversation's actor, if the caller's role allows it.
    pub async fn ask<C: CallerCommand>(&self, command: C) -> Result<C::Reply, ConversationError> {
        self.require(C::NEEDS)?;
        Ok(self.conversations.cluster.ask(self.conversation, &self.owner, command).await?)
    }

    /// Deletes the conversation with its threads, and cancels their turns.
    pub async fn delete(&self) -> Result<(), ConversationError> {
        self.require(Access::Owner)?;
        Ok(self.conversations.delete(self.conversation, &self.owner).await?)
    }

    /// Fails if the caller's role has been lowered, or their token revoked, since the conversation was opened.
    pub async fn check_role_unchanged(&self) -> Result<(), ConversationError> {
        check_role(self.current_role().await?, self.role)
    }

    /// Reads the caller's role again. Fails if they can no longer see the conversation.
    pub(super) async fn current_role(&self) -> Result<Access, ConversationError> {
        self.conversations.role_of(&self.caller, self.conversation, &self.owner).await
    }
}

fn check_role(has: Access, needs: Access) -> Result<(), ConversationError> {
    if has >= needs { Ok(()) } else { Err(ConversationError::RoleTooLow { has, needs }) }
}
