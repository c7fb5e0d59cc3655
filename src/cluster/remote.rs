//! Takes a command to the node that hosts its conversation, and keeps subscribers attached when a conversation moves.
//!
//! A subscriber is *attached* while it gets the conversation's live events. Until the host has sent it the events that
//! it missed, it is a *waiter*.
//!
//! Three errors matter here. `Fenced` means that the node has been declared dead, and stored nothing. `Unconfirmed`
//! means that the store was lost during a commit, which may have taken effect. `Full` means that the node is
//! overloaded.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::message::{Command, PeerRequest, RemoteCommand};
use super::node::Node;
use crate::actors::{CommandError, Submit};
use crate::fanout::{Subscribers, WaiterId};
use crate::model::{ConversationId, TurnId, UserId};
use crate::store::StoreError;

/// How long a command is tried. It is longer than it takes to replace a dead host.
const ROUTING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a command waits for a lost connection to the bus to come back.
const RECONNECTION_WAIT: Duration = Duration::from_secs(1);
const ROUTING_RETRY_PAUSE: Duration = Duration::from_millis(50);
const ATTACH_RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Node {
    /// Delivers `command` to the conversation's host, and tries again while the conversation is between hosts.
    pub async fn route<C: Command>(
        &self,
        id: ConversationId,
        owner: &UserId,
        command: C,
    ) -> Result<C::Reply, CommandError> {
        let mut may_have_run = false;
        let attempts = async {
            loop {
                if let Some(reply) = self.try_once(id, owner, &command, &mut may_have_run).await? {
                    return Ok(reply);
                }
                sleep(ROUTING_RETRY_PAUSE).await;
            }
        };
        let error = match timeout(ROUTING_TIMEOUT, attempts).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error,
            Err(_) => {
                may_have_run = true;
                host_does_not_answer()
            }
        };
        // These errors normally mean that nothing happened, which would not be true here.
        let suggests_no_effect = matches!(
            error,
            CommandError::Unreachable(_)
                | CommandError::Full
                | CommandError::ShuttingDown
                | CommandError::Store(_)
        );
        if may_have_run && suggests_no_effect {
            return Err(CommandError::Unreachable(format!("{error}. The request may have taken effect")));
        }
        Err(error)
    }

    /// Runs `command` here, or else on the node that hosts the conversation. `Ok(None)` means that it should be tried
    /// again. Sets `may_have_run` if this attempt may have taken effect without its reply saying so.
    async fn try_once<C: Command>(
        &self,
        id: ConversationId,
        owner: &UserId,
        command: &C,
        may_have_run: &mut bool,
    ) -> Result<Option<C::Reply>, CommandError> {
        // This fails unless a recent heartbeat has shown that this node's leases and caches are current.
        self.check_may_serve().await?;
        let link = match command.clone().run(&self.local.directory, id, owner).await {
            Err(CommandError::Elsewhere(Some(host))) => self.bus.link(host),
            // Nobody hosts the conversation and this node is shutting down, so any other node is to host it.
            Err(CommandError::Elsewhere(None)) => {
                Some(self.bus.links().choose(&mut rand::rng()).cloned().ok_or(CommandError::ShuttingDown)?)
            }
            Err(CommandError::ShuttingDown | CommandError::Store(StoreError::Fenced)) => None,
            Err(CommandError::Store(StoreError::Unconfirmed)) if command.clone().into().is_repeatable() => {
                *may_have_run = true;
                None
            }
            result => return result.map(Some),
        };
        match link {
            Some(link) => self.try_on(&link, id, owner, command.clone(), may_have_run).await,
            None => Ok(None),
        }
    }

    /// The part of [`Node::try_once`] that sends the command to another node.
    async fn try_on<C: Command>(
        &self,
        link: &Link,
        id: ConversationId,
        owner: &UserId,
        command: C,
        may_have_run: &mut bool,
    ) -> Result<Option<C::Reply>, CommandError> {
        let _ = timeout(RECONNECTION_WAIT, self.bus.connected.clone().wait_for(|&is_up| is_up)).await;
        self.bus.check_connected()?;
        if link.is_busy() {
            return Err(CommandError::Full);
        }
        let command: Box<RemoteCommand> = Box::new(command.into());
        let is_repeatable = command.is_repeatable();
        let may_have_run_before = *may_have_run;
        *may_have_run = true;
        let reply = link.request(&PeerRequest::Command { id, owner: owner.clone(), command }).await;
        let result: Option<Result<C::Reply, CommandError>> =
            reply.and_then(|json| serde_json::from_str(json.get()).ok());
        match result {
            None | Some(Err(CommandError::Store(StoreError::Unconfirmed))) if is_repeatable => Ok(None),
            None => Err(host_does_not_answer()),
            // That node is not the host any more, and has certainly not run the command.
            Some(Err(
                CommandError::Elsewhere(_)
                | CommandError::ShuttingDown
                | CommandError::Store(StoreError::Fenced),
            )) => {
                *may_have_run = may_have_run_before;
                Ok(None)
            }
            Some(result) => result.map(Some),
        }
    }

    /// Routes a user message. Its subscriber is attached separately afterwards, so that it can follow the turn to
    /// another host.
    pub async fn submit(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        mut submit: Submit,
    ) -> Result<TurnId, CommandError> {
        let subscriber = submit.subscriber.take();
        if let Some(subscriber) = &subscriber {
            // A shutdown of this node waits for the subscriber. Once `streams` is closed, it takes no new ones.
            subscriber.shutdown_guard.get_or_init(|| self.streams.token());
            if self.streams.is_closed() {
                return Err(CommandError::ShuttingDown);
            }
        }
        // With its turn's id chosen here, the command can be sent twice without starting two turns.
        let turn = self.route(id, owner, Submit { turn: Some(TurnId::generate()), ..submit }).await?;
        if let Some(subscriber) = subscriber {
            let (subscribers, waiter) =
                self.local.directory.add_waiter(id, owner, &subscriber, Some(turn), None);
            let node = self.clone();
            let owner = owner.clone();
            self.spawn(async move {
                if !node.try_attach(&subscribers, &owner, waiter).await {
                    sleep(ATTACH_RETRY_PAUSE).await;
                    node.keep_attaching(subscribers, owner, waiter).await;
                }
            });
        }
        Ok(turn)
    }

    /// Attaches one waiter. A conversation's waiters go one at a time, or their many snapshots would fill the link.
    pub async fn attach(
        &self,
        subscribers: &Subscribers,
        owner: &UserId,
        waiter: WaiterId,
    ) -> Result<(), CommandError> {
        // A timeout is not an error yet: the reply to another waiter may have attached this one too, and `ask` is
        // then never called.
        let lock = timeout(ROUTING_TIMEOUT, subscribers.attaching.lock()).await;
        let ask = async |follow| match lock {
            Ok(_) => self.route(subscribers.conversation, owner, follow).await,
            Err(_) => Err(host_does_not_answer()),
        };
        subscribers.attach_waiter(waiter, ask).await
    }

    /// Starts a task for each subscriber of a conversation that may have missed an event, to attach it again.
    pub fn reattach_detached(self: &Arc<Self>, subscribers: &Arc<Subscribers>, owner: &UserId) {
        for waiter in subscribers.take_detached() {
            self.spawn(self.clone().keep_attaching(subscribers.clone(), owner.clone(), waiter));
        }
    }

    /// Tries to attach a waiter until that works, the conversation is gone, or the client has left.
    async fn keep_attaching(self: Arc<Self>, subscribers: Arc<Subscribers>, owner: UserId, waiter: WaiterId) {
        loop {
            let permit = self.reattachments.acquire().await;
            if self.try_attach(&subscribers, &owner, waiter).await {
                return;
            }
            drop(permit);
            sleep(ATTACH_RETRY_PAUSE).await;
        }
    }

    /// Returns `false` if the waiter still needs to be attached.
    async fn try_attach(&self, subscribers: &Subscribers, owner: &UserId, waiter: WaiterId) -> bool {
        match self.attach(subscribers, owner, waiter).await {
            Ok(()) => true,
            Err(CommandError::Gone) => {
                subscribers.end_waiter_as_deleted(waiter);
                true
            }
            Err(_) => false,
        }
    }
}

fn host_does_not_answer() -> CommandError {
    CommandError::Unreachable(
        "the node that hosts this conversation does not answer. Try again shortly".into(),
    )
}
