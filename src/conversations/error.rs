//! Why something could not be done with a conversation.

use crate::accounts::UserError;
use crate::actors::CommandError;
use crate::model::Access;
use crate::relay::ReplyError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ConversationError {
    #[error("the token has been revoked")]
    TokenRevoked,
    #[error("you are this conversation's {}, and this takes its {}", has.as_str(), needs.as_str())]
    RoleTooLow { has: Access, needs: Access },
    #[error("there is no turn to regenerate. Send a message first")]
    NothingToRegenerate,
    #[error("the last answer was not cut short. Send a message instead")]
    NothingToContinue,
    #[error("a thread has no threads of its own. Ask in this one")]
    NestedThread,
    #[error("`message` must be the id of an answer in this conversation")]
    NotAnAnswer,
    /// Someone tried to share or unshare a thread. Members are the people that a conversation is shared with.
    #[error("a thread has its parent's members. Change those")]
    ThreadHasNoMembers,
    #[error("a conversation keeps its owner. Share it with someone else, as viewer, writer or approver")]
    CannotChangeOwner,
    #[error("a conversation keeps its owner. Delete it instead")]
    CannotRemoveOwner,
    /// The person can see the card, but their role does not let them decide it.
    #[error("answering takes this conversation's approver")]
    MayNotDecide,
    /// The person tried to allow an approval that they may only deny. The text calls the card a request.
    #[error("this provider's policy lets you deny this request, but another approver must allow it")]
    MayOnlyDeny,
    #[error(transparent)]
    Decision(#[from] ReplyError),
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Store(#[from] StoreError),
}
