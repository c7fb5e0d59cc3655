//! Serves one WebSocket: reads its commands, writes its outbox, and checks that its client is still there.
//!
//! The outbox is the queue of all that waits to be sent. Besides conversations' events, a client can ask for its
//! *inbox*, the cards that wait for the person, and for *activity*, a signal that their conversation list has changed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{Data, Payload, ReqData};
use actix_web::{FromRequest, HttpRequest, HttpResponse, dev, get};
use actix_ws::{
    AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, Closed, Item, ProtocolError, Session,
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use super::messages::{SocketCommand, SocketReply};
use crate::actors::{Cancel, CommandError, Submit};
use crate::conversations::{ConversationHandle, Principal};
use crate::fanout::{Frame, Outbox, Subscriber};
use crate::model::{ConversationId, EventId, TurnId};
use crate::notify::Topic;
use crate::relay::Reply;
use crate::server::body::{self, BODY_LIMIT, client_key};
use crate::server::error::{ApiError, ErrorKind};
use crate::server::routes::turns::NewMessage;
use crate::server::upload::Upload;
use crate::server::{Server, sse};

const SUBPROTOCOL: &str = "greenroom";
const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_CONCURRENT_COMMANDS: usize = 16;
/// The least time between two `inbox` messages, or two `activity` messages.
const NOTIFICATION_INTERVAL: Duration = Duration::from_millis(200);
/// A client that has answered no ping for this long is gone.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long sending the close frame may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Open the WebSocket
///
/// Clients send `SocketCommand`s, and get `SocketReply`s and `Envelope`s. A browser passes its token
/// by offering the subprotocols `greenroom` and `bearer.TOKEN`.
#[utoipa::path(operation_id = "openSocket", responses((status = 101, description = "The socket is open")))]
#[get("/api/ws")]
pub async fn connect(
    server: Data<Server>,
    principal: ReqData<Principal>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let upload = Rc::<Upload>::default();
    let was_upload_refused = Rc::<Cell<bool>>::default();
    let mut counted = count_chunks(payload.into_inner(), upload.clone(), was_upload_refused.clone());
    // The extractor is the only way to make a `Payload` from a stream.
    let payload =
        Payload::from_request(&request, &mut counted).into_inner().map_err(|_| CommandError::Panicked)?;
    let (response, session, incoming) = actix_ws::handle_with_protocols(&request, payload, &[SUBPROTOCOL])
        .map_err(|error| ApiError::invalid(format!("{error}. Open this route with a WebSocket client")))?;
    let incoming =
        incoming.max_frame_size(BODY_LIMIT).aggregate_continuations().max_continuation_size(BODY_LIMIT);
    let connection = Connection {
        server,
        principal: principal.into_inner(),
        upload,
        was_upload_refused,
        outbox: Arc::default(),
        subscriptions: RefCell::default(),
        order_locks: Default::default(),
        last_heard: Cell::new(Instant::now()),
        wants_inbox: Notify::new(),
        wants_activity: Notify::new(),
    };
    actix_web::rt::spawn(Rc::new(connection).serve(session, incoming));
    Ok(response)
}

/// Passes `payload` through `upload`, so that large messages count against the memory budget that all uploads share
/// while they arrive.
///
/// The WebSocket library hides the cause of a read error, so a refusal for lack of memory also sets `was_refused`.
fn count_chunks(payload: dev::Payload, upload: Rc<Upload>, was_refused: Rc<Cell<bool>>) -> dev::Payload {
    let chunks = stream::try_unfold(payload, move |mut payload| {
        let upload = upload.clone();
        let was_refused = was_refused.clone();
        async move {
            match upload.next_chunk(&mut payload).await {
                Ok(chunk) => Ok(chunk.map(|chunk| (chunk, payload))),
                Err(error) => {
                    // `BadRequest` is a failed read. Any other error means that the budget had no room.
                    was_refused.set(error.kind != ErrorKind::BadRequest);
                    Err(io::Error::other(error.to_string()).into())
                }
            }
        }
    });
    dev::Payload::from(chunks.fuse().boxed_local())
}

/// The state of one open WebSocket.
struct Connection {
    server: Data<Server>,
    principal: Principal,
    /// The message that is arriving.
    upload: Rc<Upload>,
    /// Set if reading failed because the upload budget had no room for the message.
    was_upload_refused: Rc<Cell<bool>>,
    outbox: Arc<Outbox>,
    subscriptions: RefCell<HashMap<ConversationId, Arc<Subscriber>>>,
    /// A command holds the lock that its conversation's id maps to. The locks are fair, which keeps one
    /// conversation's commands in order.
    order_locks: [Mutex<()>; MAX_CONCURRENT_COMMANDS],
    /// When the client last sent anything, including a pong.
    last_heard: Cell<Instant>,
    /// Notified by the client's `inbox` command.
    wants_inbox: Notify,
    /// Notified by the client's `activity` command.
    wants_activity: Notify,
}

impl Connection {
    /// Runs the connection's tasks until the first of them ends, and then closes it.
    async fn serve(self: Rc<Self>, session: Session, incoming: AggregatedMessageStream) {
        let revoked = self.principal.credential.revoked.cancelled();
        let reason = tokio::select! {
            reason = self.write(session.clone()) => reason.ok(),
            reason = self.read(incoming, &session) => Some(reason),
            () = revoked => Some((CloseCode::Policy, "the token was revoked").into()),
            () = self.report_inbox() => None,
            () = self.report_activity() => None,
            () = self.send_heartbeats(session.clone()) => None,
        };
        self.outbox.close();
        let _ = timeout(CLOSE_TIMEOUT, session.close(reason)).await;
    }

    /// Writes the outbox to the client. Returns once the outbox has been closed, with the reason to give.
    async fn write(&self, mut session: Session) -> Result<CloseReason, Closed> {
        while let Some(frame) = poll_fn(|cx| self.outbox.poll_next(cx)).await {
            let json = frame.json();
            if json.len() <= sse::MAX_WRITE_BYTES {
                session.text(json).await?;
                continue;
            }
            // A large message is sent as several WebSocket frames.
            let mut rest = json.into_bytes();
            session.continuation(Item::FirstText(rest.split_to(sse::MAX_WRITE_BYTES))).await?;
            while rest.len() > sse::MAX_WRITE_BYTES {
                session.continuation(Item::Continue(rest.split_to(sse::MAX_WRITE_BYTES))).await?;
            }
            session.continuation(Item::Last(rest)).await?;
        }
        if self.server.closing.is_cancelled() {
            Ok((CloseCode::Restart, "the server is stopping; resume from your cursors").into())
        } else {
            Ok((CloseCode::Again, "events could not be delivered; resume from your cursors").into())
        }
    }

    /// Once the client has asked for it, sends the inbox whenever its cards change.
    async fn report_inbox(&self) {
        self.wants_inbox.notified().await;
        let user = &self.principal.user;
        let mut changes = self.server.notifier.watch(Topic::Inbox(user.clone()));
        let inbox = self.server.fairness.inboxes.for_user(user);
        let mut sent_ids = None;
        loop {
            let change_count = *changes.borrow_and_update();
            let Ok(pending) = Box::pin(inbox.cards(change_count, &self.server.conversations)).await else {
                return;
            };
            let ids: Vec<_> = pending.iter().map(|card| card.id).collect();
            if sent_ids.as_ref() != Some(&ids) {
                sent_ids = Some(ids);
                self.outbox.push(&Frame::plain(&SocketReply::Inbox { pending }));
            }
            tokio::time::sleep(NOTIFICATION_INTERVAL).await;
            let _ = changes.changed().await;
        }
    }

    /// Once the client has asked for it, tells it whenever the caller's list of conversations changes.
    async fn report_activity(&self) {
        self.wants_activity.notified().await;
        let mut changes = self.server.notifier.watch(Topic::List(self.principal.user.clone()));
        loop {
            self.outbox.push(&Frame::plain(&SocketReply::Activity));
            tokio::time::sleep(NOTIFICATION_INTERVAL).await;
            let _ = changes.changed().await;
        }
    }

    /// Pings the client, and returns if it has stopped answering. A browser's scripts cannot see pings, so each goes
    /// with a `heartbeat` message.
    async fn send_heartbeats(&self, mut session: Session) {
        let mut heartbeat = sse::heartbeat();
        while self.server.closing.run_until_cancelled(heartbeat.tick()).await.is_some() {
            self.outbox.push(&Frame::plain(&SocketReply::Heartbeat));
            if self.last_heard.get().elapsed() > PING_TIMEOUT {
                return;
            }
            let was_sent = matches!(timeout(PING_TIMEOUT, session.ping(b"")).await, Ok(Ok(())));
            if !was_sent {
                return;
            }
        }
        // The server is stopping. Returning would close the socket at once, so this waits for ever instead, and
        // `write` ends the connection once it has sent what is in the outbox.
        self.outbox.close();
        std::future::pending::<()>().await;
    }

    /// Handles the client's messages. Returns when the connection is to close, with the reason to give.
    async fn read(self: &Rc<Self>, incoming: AggregatedMessageStream, session: &Session) -> CloseReason {
        let messages = incoming.map_err(|error| match error {
            ProtocolError::Overflow => (CloseCode::Size, body::too_large().to_string()).into(),
            _ if self.was_upload_refused.get() => {
                (CloseCode::Again, "the server is short of room; send it again").into()
            }
            other => (CloseCode::Protocol, other.to_string()).into(),
        });
        let reading = messages.try_for_each_concurrent(MAX_CONCURRENT_COMMANDS, async |message| {
            self.last_heard.set(Instant::now());
            match &message {
                AggregatedMessage::Ping(bytes) | AggregatedMessage::Pong(bytes) => {
                    self.upload.discount_control_frame(bytes.len());
                }
                _ => self.upload.reset(),
            }
            match message {
                AggregatedMessage::Text(text) => self.handle_detached(text.into_bytes()).await,
                AggregatedMessage::Binary(bytes) => self.handle_detached(bytes).await,
                AggregatedMessage::Ping(bytes) => session.clone().pong(&bytes).await.unwrap_or(()),
                AggregatedMessage::Pong(_) => {}
                AggregatedMessage::Close(_) => return Err(CloseCode::Normal.into()),
            }
            Ok(())
        });
        reading.await.err().unwrap_or(CloseCode::Normal.into())
    }

    /// Handles a command as a task of its own, so that it is carried out even if the socket closes meanwhile.
    async fn handle_detached(self: &Rc<Self>, json: Bytes) {
        let connection = self.clone();
        let _ = actix::spawn(async move { connection.handle(&json).await }).await;
    }

    /// Parses and runs one command, and queues its reply. `ref` is the client's own tag, which the reply repeats.
    async fn handle(&self, json: &[u8]) {
        let (r#ref, command) = SocketCommand::parse(json);
        let result = match command {
            Ok(command) => self.run_command(command).await,
            Err(error) => Err(error),
        };
        self.outbox.push(&Frame::plain(&match result {
            Ok(turn) => SocketReply::Ok { r#ref, turn },
            Err(error) => SocketReply::Error { r#ref, error },
        }));
    }

    /// Runs a command. Returns the turn that the command started or stopped, if any.
    async fn run_command(&self, command: SocketCommand) -> Result<Option<TurnId>, ApiError> {
        use SocketCommand as Command;
        // `shard` maps an id to a fixed number below the given count.
        let lock_order = |id: ConversationId| self.order_locks[id.shard(MAX_CONCURRENT_COMMANDS)].lock();
        let open = |id| self.server.conversations.open(self.principal.clone(), id);
        match command {
            Command::Subscribe { conversation_id: id, cursor } => {
                let _in_order = lock_order(id).await;
                self.subscribe(open(id).await?, cursor).await.map(|()| None)
            }
            Command::Unsubscribe { conversation_id: id } => {
                let _in_order = lock_order(id).await;
                // Dropping the subscriber ends its subscription.
                self.subscriptions.borrow_mut().remove(&id);
                Ok(None)
            }
            Command::Send {
                conversation_id: id,
                text,
                context,
                images,
                replaces,
                backfill,
                when_busy,
                idempotency_key,
            } => {
                let _in_order = lock_order(id).await;
                client_key("idempotency_key", idempotency_key.as_deref())?;
                let handle = open(id).await?;
                let submit = NewMessage { text, context, images, when_busy, replaces, backfill }
                    .into_submit(&self.server, &handle)
                    .await?;
                Ok(Some(handle.submit(Submit { idempotency_key, ..submit }).await?))
            }
            Command::Cancel { conversation_id: id, turn } => {
                let _in_order = lock_order(id).await;
                Ok(open(id).await?.ask(Cancel(turn)).await?)
            }
            Command::Inbox {} => {
                self.wants_inbox.notify_one();
                Ok(None)
            }
            Command::Activity {} => {
                self.wants_activity.notify_one();
                Ok(None)
            }
            // A person's reply to the card `id`. It starts a turn if it answers a question whose own turn has ended.
            Command::Answer { id, decision, answer } => {
                let (_, started_turn) =
                    self.server.conversations.decide(&self.principal, id, Reply { decision, answer }).await?;
                Ok(started_turn)
            }
        }
    }

    /// Subscribes this socket to a conversation, in place of any earlier subscription to it.
    async fn subscribe(&self, handle: ConversationHandle, cursor: Option<EventId>) -> Result<(), ApiError> {
        self.subscriptions.borrow_mut().remove(&handle.conversation);
        if self.subscriptions.borrow().len() >= MAX_SUBSCRIPTIONS {
            let message =
                format!("a socket carries at most {MAX_SUBSCRIPTIONS} conversations. Unsubscribe from some");
            return Err(ApiError::new(ErrorKind::RateLimit, message));
        }
        let subscriber =
            Subscriber::on_shared_connection(self.outbox.clone(), self.principal.credential.clone());
        handle.subscribe(&subscriber, cursor).await?;
        self.subscriptions.borrow_mut().insert(handle.conversation, subscriber);
        Ok(())
    }
}
