//! All that the actors know of other nodes: a way to tell them something. On a single node it leads nowhere.

use tokio::sync::{mpsc, oneshot};

use super::Bell;
use crate::model::{Bulletin, ConversationId};
use crate::store::{Exclusive, Store, StoreError, Write};

#[derive(Clone, Default)]
pub struct Peers(pub Option<mpsc::UnboundedSender<Tidings>>);

pub enum Tidings {
    Rung(Bell),
    /// This node has begun to host it.
    Claimed(ConversationId),
    /// This node is to apply every bulletin so far.
    CatchUp(oneshot::Sender<Result<(), StoreError>>),
    /// Every node is to.
    Announce(oneshot::Sender<()>),
}

impl Peers {
    pub(super) fn tell(&self, tidings: Tidings) {
        self.0.iter().zip([tidings]).for_each(|(cluster, tidings)| drop(cluster.send(tidings)));
    }

    /// For a change that is decided from memory: that is up to date, and no other node may change it.
    pub async fn exclusive(&self, store: &Store) -> Result<Exclusive, StoreError> {
        let (exclusive, (done, caught_up)) = (store.exclusive().await?, oneshot::channel());
        self.tell(Tidings::CatchUp(done));
        caught_up.await.unwrap_or(Ok(())).map(|()| exclusive)
    }

    /// Stores `write`, and waits until no node can act on what held before it.
    pub async fn publish(&self, store: &Store, write: Write, bulletin: &Bulletin) -> Result<(), StoreError> {
        store.write(write.bulletin(bulletin)).await?;
        let (done, announced) = oneshot::channel();
        self.tell(Tidings::Announce(done));
        let _ = announced.await;
        Ok(())
    }
}
