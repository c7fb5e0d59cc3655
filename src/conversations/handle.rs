//! One principal's handle to one conversation, and the role that each command needs.

use std::sync::Arc;

use super::error::ConversationError;
use super::principal::Principal;
use super::service::Conversations;
use crate::actors::{
    AddAttachments, Cancel, CommandError, Edit, Fork, OpenThread, Preview, Read, RemoveAttachment,
    SwitchBranch,
};
use crate::cluster::Command;
use crate::model::{Access, ConversationId, UserId};

/// A command that a principal may send through [`ConversationHandle::ask`].
pub trait PrincipalCommand: Command {
    /// The lowest role that may send it.
    const NEEDS: Access;
}

/// Implements [`PrincipalCommand`] from lines of the form `Role: Command, Command;`.
macro_rules! required_roles {
    ($($role:ident: $($command:ident),+;)+) => {$($(
        impl PrincipalCommand for $command {
            const NEEDS: Access = Access::$role;
        }
    )+)+};
}

// From lowest to highest, the roles are viewer, writer, approver and owner.
required_roles! {
    Viewer: Read, Fork;
    Writer: Preview, Cancel, AddAttachments, RemoveAttachment, SwitchBranch, OpenThread;
    Owner: Edit;
}

/// A conversation that the principal has been found to have access to. Only [`Conversations::open`] makes one.
#[derive(Clone)]
pub struct ConversationHandle {
    pub principal: Principal,
    pub conversation: ConversationId,
    pub owner: UserId,
    /// The principal's role when the conversation was opened.
    role: Access,
    pub(super) conversations: Arc<Conversations>,
}

impl Conversations {
    /// Checks the principal's access, and returns their handle. A conversation that they may not see gives the same
    /// error as one that does not exist.
    pub async fn open(
        self: &Arc<Self>,
        principal: Principal,
        id: ConversationId,
    ) -> Result<ConversationHandle, ConversationError> {
        // `Gone` is the error "there is no such conversation".
        let owner = self.directory.owner(id).await?.ok_or(CommandError::Gone)?;
        let role = self.role_of(&principal, id, &owner).await?;
        Ok(ConversationHandle { principal, conversation: id, owner, role, conversations: self.clone() })
    }

    /// Reads the principal's role. Fails if they have none, or if their token has been revoked.
    async fn role_of(
        &self,
        principal: &Principal,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<Access, ConversationError> {
        let role = self.store.access(id, owner, &principal.user).await?;
        if principal.is_revoked() {
            return Err(ConversationError::TokenRevoked);
        }
        Ok(role.ok_or(CommandError::Gone)?)
    }
}

impl ConversationHandle {
    /// Fails unless the principal has this role or a higher one.
    pub fn require(&self, needs: Access) -> Result<(), ConversationError> {
        check_role(self.role, needs)
    }

    /// Sends a command to the conversation's actor, if the principal's role allows it.
    pub async fn ask<C: PrincipalCommand>(&self, command: C) -> Result<C::Reply, ConversationError> {
        self.require(C::NEEDS)?;
        Ok(self.conversations.cluster.ask(self.conversation, &self.owner, command).await?)
    }

    /// Deletes the conversation with its threads, and cancels their turns.
    pub async fn delete(&self) -> Result<(), ConversationError> {
        self.require(Access::Owner)?;
        Ok(self.conversations.delete(self.conversation, &self.owner).await?)
    }

    /// Fails if the principal's role has been lowered, or their token revoked, since the conversation was opened.
    pub async fn check_role_unchanged(&self) -> Result<(), ConversationError> {
        check_role(self.current_role().await?, self.role)
    }

    /// Reads the principal's role again. Fails if they can no longer see the conversation.
    pub(super) async fn current_role(&self) -> Result<Access, ConversationError> {
        self.conversations.role_of(&self.principal, self.conversation, &self.owner).await
    }
}

fn check_role(has: Access, needs: Access) -> Result<(), ConversationError> {
    if has >= needs { Ok(()) } else { Err(ConversationError::RoleTooLow { has, needs }) }
}
