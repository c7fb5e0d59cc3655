//! The way to a conversation, on whichever node hosts it. On a single node it adds nothing.
//!
//! The store decides who is alive and who hosts what. The bus only carries notes, and may lose them:
//! every order can be repeated, and a viewer that may have missed an event is briefed again.

mod bus;
mod deletion;
mod inbound;
mod link;
mod node;
mod note;
mod outage;
mod route;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

pub use bus::Bus;
pub use node::Candidate;
pub use note::Command;

use crate::actors::{Decide, Directory, Refusal, StopWork, Submit, Viewer};
use crate::config::AddedProviders;
use crate::model::{ConversationId, EventId, Pending, TurnId, UserId};
use crate::relay::{Answer, Answered, List};
use crate::store::{ConversationInfo, StoreError, Write};
use node::Node;

pub struct Cluster {
    pub directory: Arc<Directory>,
    /// `None` for a server on its own.
    node: Option<Arc<Node>>,
}

impl Cluster {
    pub async fn start(
        directory: Arc<Directory>,
        added: Arc<AddedProviders>,
        candidate: Option<Candidate>,
    ) -> Result<Arc<Self>, StoreError> {
        let node = match candidate {
            Some(candidate) => Some(candidate.join(directory.clone(), added).await?),
            None => directory.recover().await.map(|()| None)?,
        };
        let cluster = Arc::new(Self { directory, node });
        actix::spawn(cluster.clone().finish_deletions());
        Ok(cluster)
    }

    /// Fails while this node may not know of a change to people, tokens or providers.
    pub async fn check_current(&self) -> Result<(), Refusal> {
        match &self.node {
            Some(node) => node.check_current().await,
            None => Ok(()),
        }
    }

    /// Whether a load balancer should send requests here.
    pub async fn check_ready(&self) -> Result<(), Refusal> {
        match &self.node {
            _ if self.directory.services.turns.is_closed() => Err(Refusal::ShuttingDown),
            Some(node) => node.check_current().await.and(node.bus.check_connected()),
            None => Ok(self.directory.services.store.write(Write::default()).await?),
        }
    }

    /// Delivers `command` to the conversation, which belongs to `owner`.
    pub async fn ask<C: Command>(
        &self,
        id: ConversationId,
        owner: &UserId,
        command: C,
    ) -> Result<C::Reply, Refusal> {
        match &self.node {
            Some(node) => Box::pin(node.route(id, owner, command)).await,
            None => command.run(&self.directory, id, owner).await,
        }
    }

    pub async fn submit(
        &self,
        id: ConversationId,
        owner: &UserId,
        submit: Submit,
    ) -> Result<TurnId, Refusal> {
        match &self.node {
            Some(node) => Box::pin(node.submit(id, owner, submit)).await,
            None => self.directory.ask(id, owner, submit).await,
        }
    }

    /// Gives `viewer` what it missed since `cursor`, or else a snapshot, and then every event.
    pub async fn subscribe(
        &self,
        id: ConversationId,
        owner: &UserId,
        viewer: &Arc<Viewer>,
        cursor: Option<EventId>,
    ) -> Result<(), Refusal> {
        let (audience, guest) = self.directory.expect(id, owner, viewer, None, cursor);
        match &self.node {
            Some(node) => Box::pin(node.seat(&audience, owner, guest)).await,
            None => audience.usher(guest, async |follow| self.directory.ask(id, owner, follow).await).await,
        }
    }

    /// All that waits, oldest first.
    pub async fn pending(&self) -> Result<Vec<Arc<Pending>>, Refusal> {
        match &self.node {
            Some(_) => Ok(self.directory.services.store.pending(None).await?),
            None => self.directory.relay.send(List).await.map_err(|_| Refusal::Panicked),
        }
    }

    pub async fn answer(&self, request: &Pending, answer: Answer) -> Result<Answered, Refusal> {
        match self.ask(request.conversation, &request.owner, Decide(answer.clone())).await {
            // A decision outlives its conversation.
            Err(Refusal::Gone) => self.directory.relay.send(answer).await.map_err(|_| Refusal::Panicked),
            answered => answered,
        }
    }

    /// Cancels the turns and requests of someone who has been removed, in every conversation.
    pub async fn stop_work_of(&self, author: &UserId) -> Result<(), Refusal> {
        let store = &self.directory.services.store;
        // A message that was admitted just before the removal may still be on its way to the store.
        store.settle().await;
        let stop = async |conversation: ConversationInfo| {
            let stop = StopWork { author: author.clone(), includes_running: true };
            unless_gone(self.ask(conversation.id, &conversation.owner, stop).await)
        };
        join_all(store.with_work_of(author).await?.into_iter().map(stop)).await.into_iter().collect()
    }

    /// Waits for the turns that run or stream here, until `deadline`, and then dismisses all viewers.
    pub async fn drain(&self, grace: Duration, deadline: &CancellationToken) {
        let hosted = self.directory.drain(deadline.cancelled());
        match &self.node {
            Some(node) => node.drain(hosted, grace, deadline).await,
            None => hosted.await,
        }
        self.directory.audiences().iter().for_each(|audience| audience.dismiss());
    }

    pub async fn leave(&self) {
        if let Some(node) = &self.node {
            node.leave().await;
        }
    }
}

/// For a command that has nothing left to do if its conversation has been deleted.
pub fn unless_gone(result: Result<(), Refusal>) -> Result<(), Refusal> {
    match result {
        Err(Refusal::Gone) => Ok(()),
        other => other,
    }
}
