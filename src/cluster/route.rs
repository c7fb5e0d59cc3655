//! Takes a command to the node that hosts its conversation, and follows the conversation if it moves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Command;
use super::message::PeerRequest;
use super::node::Node;
use crate::actors::{CommandError, Submit};
use crate::fanout::{Subscribers, WaiterId};
use crate::model::{ConversationId, TurnId, UserId};
use crate::store::StoreError;

/// Longer than it takes to replace a dead host.
const PATIENCE: Duration = Duration::from_secs(20);
const RECONNECTION: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const USHER_PAUSE: Duration = Duration::from_millis(500);

impl Node {
    pub async fn route<C: Command>(
        &self,
        id: ConversationId,
        owner: &UserId,
        command: C,
    ) -> Result<C::Reply, CommandError> {
        let (deadline, mut is_in_doubt) = (Instant::now() + PATIENCE, false);
        let attempts = async {
            loop {
                self.check_current().await?;
                let link = match command.clone().run(&self.local.directory, id, owner).await {
                    Err(CommandError::Elsewhere(Some(host))) => self.bus.link(host),
                    // This node is stopping, so any other is to host it.
                    Err(CommandError::Elsewhere(None)) => Some(
                        self.bus
                            .links()
                            .choose(&mut rand::rng())
                            .cloned()
                            .ok_or(CommandError::ShuttingDown)?,
                    ),
                    Err(CommandError::ShuttingDown | CommandError::Store(StoreError::Fenced)) => None,
                    Err(CommandError::Store(StoreError::Unconfirmed))
                        if command.clone().into().is_repeatable() =>
                    {
                        is_in_doubt = true;
                        None
                    }
                    here => return here,
                };
                if let Some(link) = link {
                    let _ = timeout(RECONNECTION, self.bus.connected.clone().wait_for(|&is_up| is_up)).await;
                    self.bus.check_connected()?;
                    if link.is_busy() {
                        return Err(CommandError::Full);
                    }
                    let order = Box::new(command.clone().into());
                    let (is_repeatable, was_in_doubt) =
                        (order.is_repeatable(), std::mem::replace(&mut is_in_doubt, true));
                    let reply =
                        link.request(&PeerRequest::RemoteCommand { id, owner: owner.clone(), order }).await;
                    match reply.and_then(|reply| serde_json::from_str(reply.get()).ok()) {
                        Some(Err(CommandError::Store(StoreError::Unconfirmed))) if is_repeatable => {}
                        Some(Err(
                            CommandError::Elsewhere(_)
                            | CommandError::ShuttingDown
                            | CommandError::Store(StoreError::Fenced),
                        )) => is_in_doubt = was_in_doubt,
                        Some(reply) => return reply,
                        None if is_repeatable => {}
                        None => return Err(silent()),
                    }
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let (result, is_late) = match timeout_at(deadline, attempts).await {
            Ok(result) => (result, false),
            Err(_) => (Err(silent()), true),
        };
        result.map_err(|refusal| match refusal {
            CommandError::Unreachable(why) if is_in_doubt || is_late => {
                CommandError::Unreachable(format!("{why}. The request may have taken effect"))
            }
            CommandError::Full | CommandError::ShuttingDown | CommandError::Store(_) if is_in_doubt => {
                CommandError::Unreachable(format!("{refusal}. The request may have taken effect"))
            }
            other => other,
        })
    }

    /// Its viewer follows the turn apart, and so can follow it to another host.
    pub async fn submit(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        mut submit: Submit,
    ) -> Result<TurnId, CommandError> {
        let viewer = submit.viewer.take();
        if let Some(viewer) = &viewer {
            viewer.shutdown_guard.get_or_init(|| self.streams.token());
            if self.streams.is_closed() {
                return Err(CommandError::ShuttingDown);
            }
        }
        let turn = self.route(id, owner, Submit { turn: Some(TurnId::generate()), ..submit }).await?;
        if let Some(viewer) = viewer {
            let (subscribers, guest) = self.local.directory.expect(id, owner, &viewer, Some(turn), None);
            self.spawn(self.clone().usher(subscribers, owner.clone(), guest, false));
        }
        Ok(turn)
    }

    /// One guest of a conversation at a time, or a crowd's snapshots would fill the link.
    pub async fn seat(
        &self,
        subscribers: &Subscribers,
        owner: &UserId,
        guest: WaiterId,
    ) -> Result<(), CommandError> {
        // Another's briefing may seat this guest meanwhile, and then nothing has failed.
        let attaching = timeout(PATIENCE, subscribers.attaching.lock()).await;
        let ask = async |follow| match attaching {
            Ok(_) => self.route(subscribers.conversation, owner, follow).await,
            Err(_) => Err(silent()),
        };
        subscribers.attach_waiter(guest, ask).await
    }

    /// Seats the viewers of a conversation who have been recalled.
    pub fn usher_recalled(self: &Arc<Self>, subscribers: &Arc<Subscribers>, owner: &UserId) {
        for guest in subscribers.take_detached() {
            self.spawn(self.clone().usher(subscribers.clone(), owner.clone(), guest, true));
        }
    }

    async fn usher(
        self: Arc<Self>,
        subscribers: Arc<Subscribers>,
        owner: UserId,
        guest: WaiterId,
        mut is_one_of_many: bool,
    ) {
        loop {
            let place = OptionFuture::from(is_one_of_many.then(|| self.ushers.acquire())).await;
            match self.seat(&subscribers, &owner, guest).await {
                Ok(()) => return,
                Err(CommandError::Gone) => return subscribers.end_waiter_as_deleted(guest),
                Err(_) => is_one_of_many = true,
            }
            drop(place);
            sleep(USHER_PAUSE).await;
        }
    }
}

fn silent() -> CommandError {
    CommandError::Unreachable(
        "the node that hosts this conversation does not answer. Try again shortly".into(),
    )
}
