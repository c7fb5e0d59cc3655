//! A person's inbox of approvals and questions, and deciding them.
//!
//! An approver needs no access to the conversation itself, so these methods do not go through a conversation's handle.

use super::error::ConversationError;
use super::principal::Principal;
use super::service::Conversations;
use crate::actors::CommandError;
use crate::model::{Card, Choice, PendingId, Settlement, TurnId, UserId};
use crate::relay::{ApprovalRight, Find, Reply, ReplyError, SubmitReply};

impl Conversations {
    /// The cards that wait for `user`, oldest first. Each offers only the choices that `user` may make.
    pub async fn inbox(&self, user: &UserId) -> Result<Vec<Card>, ConversationError> {
        let open = self.cluster.pending().await?;
        let rights = self.approvers.rights_to(&open, user).await?;
        let mut cards = Vec::new();
        for (pending, right) in open.into_iter().zip(rights) {
            // A right is the most that the person may do: give any reply, only deny, only see the card, or nothing.
            match right {
                ApprovalRight::Allow => cards.push(Card::from(&*pending)),
                ApprovalRight::Deny => {
                    cards.push(Card { choices: vec![Choice::Deny.as_str().into()], ..Card::from(&*pending) });
                }
                ApprovalRight::Watch | ApprovalRight::None => {}
            }
        }
        Ok(cards)
    }

    /// Settles a card, and returns the outcome. If the card is a question whose turn has already ended, the reply
    /// starts a new turn, whose id is returned too.
    pub async fn decide(
        &self,
        principal: &Principal,
        id: PendingId,
        reply: Reply,
    ) -> Result<(Settlement, Option<TurnId>), ConversationError> {
        // `Find` gives the card's record, open or settled. Sending it fails only if the relay has panicked.
        let pending = self.directory.relay.send(Find(id)).await.map_err(|_| CommandError::Panicked)??;
        match self.approvers.right_to(&pending, &principal.user).await? {
            // Someone who may not see the card is told that it does not exist.
            ApprovalRight::None => return Err(ReplyError::Unknown.into()),
            ApprovalRight::Watch => return Err(ConversationError::MayNotDecide),
            ApprovalRight::Deny if reply.decision != Some(Choice::Deny) => {
                return Err(ConversationError::MayOnlyDeny);
            }
            ApprovalRight::Deny | ApprovalRight::Allow => {}
        }
        let submission = SubmitReply { id, by: principal.user.clone(), reply };
        Ok(self.cluster.submit_reply(&pending, submission).await??)
    }
}
