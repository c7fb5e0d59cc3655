//! Takes a command to the node that hosts its conversation, and follows the conversation if it moves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Command;
use super::node::Node;
use super::note::Request;
use crate::actors::{Audience, Guest, Refusal, Submit};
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
    ) -> Result<C::Reply, Refusal> {
        let (deadline, mut is_in_doubt) = (Instant::now() + PATIENCE, false);
        let attempts = async {
            loop {
                self.check_current().await?;
                let link = match command.clone().run(&self.directory, id, owner).await {
                    Err(Refusal::Elsewhere(Some(host))) => self.bus.link(host),
                    // This node is stopping, so any other is to host it.
                    Err(Refusal::Elsewhere(None)) => Some(
                        self.bus.links().choose(&mut rand::rng()).cloned().ok_or(Refusal::ShuttingDown)?,
                    ),
                    Err(Refusal::ShuttingDown | Refusal::Store(StoreError::Fenced)) => None,
                    Err(Refusal::Store(StoreError::Unconfirmed))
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
                        return Err(Refusal::Full);
                    }
                    let order = Box::new(command.clone().into());
                    let (is_repeatable, was_in_doubt) =
                        (order.is_repeatable(), std::mem::replace(&mut is_in_doubt, true));
                    let reply = link.request(&Request::Order { id, owner: owner.clone(), order }).await;
                    match reply.and_then(|reply| serde_json::from_str(reply.get()).ok()) {
                        Some(Err(Refusal::Store(StoreError::Unconfirmed))) if is_repeatable => {}
                        Some(Err(
                            Refusal::Elsewhere(_)
                            | Refusal::ShuttingDown
                            | Refusal::Store(StoreError::Fenced),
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
            Refusal::Unreachable(why) if is_in_doubt || is_late => {
                Refusal::Unreachable(format!("{why}. The request may have taken effect"))
            }
            Refusal::Full | Refusal::ShuttingDown | Refusal::Store(_) if is_in_doubt => {
                Refusal::Unreachable(format!("{refusal}. The request may have taken effect"))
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
    ) -> Result<TurnId, Refusal> {
        let viewer = submit.viewer.take();
        if let Some(viewer) = &viewer {
            viewer.awaited.get_or_init(|| self.streams.token());
            if self.streams.is_closed() {
                return Err(Refusal::ShuttingDown);
            }
        }
        let turn = self.route(id, owner, Submit { turn: Some(TurnId::generate()), ..submit }).await?;
        if let Some(viewer) = viewer {
            let (audience, guest) = self.directory.expect(id, owner, &viewer, Some(turn), None);
            self.spawn(self.clone().usher(audience, owner.clone(), guest, false));
        }
        Ok(turn)
    }

    /// One guest of a conversation at a time, or a crowd's snapshots would fill the link.
    pub async fn seat(&self, audience: &Audience, owner: &UserId, guest: Guest) -> Result<(), Refusal> {
        // Another's briefing may seat this guest meanwhile, and then nothing has failed.
        let door = timeout(PATIENCE, audience.door.lock()).await;
        let ask = async |follow| match door {
            Ok(_) => self.route(audience.conversation, owner, follow).await,
            Err(_) => Err(silent()),
        };
        audience.usher(guest, ask).await
    }

    /// Seats the viewers of a conversation who have been recalled.
    pub fn usher_recalled(self: &Arc<Self>, audience: &Arc<Audience>, owner: &UserId) {
        for guest in audience.take_recalled() {
            self.spawn(self.clone().usher(audience.clone(), owner.clone(), guest, true));
        }
    }

    async fn usher(
        self: Arc<Self>,
        audience: Arc<Audience>,
        owner: UserId,
        guest: Guest,
        mut is_one_of_many: bool,
    ) {
        loop {
            let place = OptionFuture::from(is_one_of_many.then(|| self.ushers.acquire())).await;
            match self.seat(&audience, &owner, guest).await {
                Ok(()) => return,
                Err(Refusal::Gone) => return audience.turn_away(guest),
                Err(_) => is_one_of_many = true,
            }
            drop(place);
            sleep(USHER_PAUSE).await;
        }
    }
}

fn silent() -> Refusal {
    Refusal::Unreachable("the node that hosts this conversation does not answer. Try again shortly".into())
}
