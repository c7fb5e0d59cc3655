//! One WebSocket for any number of conversations.
//!
//! Commands for one conversation take effect in the order sent. Those for others do not wait on them.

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
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};
use utoipa::ToSchema;

use super::access::{Caller, ConversationAccess};
use super::body::{BODY_LIMIT, client_key};
use super::error::{ApiError, ErrorKind};
use super::intake::Intake;
use super::routes::attachments::NewContext;
use super::routes::turns::NewMessage;
use super::{Server, body, sse};
use crate::actors::{Cancel, CommandError, Submit};
use crate::fanout::{Frame, Outbox, Subscriber};
use crate::model::{Card, Choice, ConversationId, EventId, MessageId, PendingId, TurnId, WhenBusy};
use crate::notify::Topic;
use crate::relay::Reply;

const SUBPROTOCOL: &str = "greenroom";
const MAX_SUBSCRIPTIONS: usize = 100_000;
/// How many commands may be in progress at once.
const LANES: usize = 16;
const FEED_SPACING: Duration = Duration::from_millis(200);
/// A client that has answered no ping for this long is gone.
const SILENCE: Duration = Duration::from_secs(60);

/// What a client sends. Each command gets one `ok` or `error`, which repeats its `ref`.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum SocketCommand {
    Subscribe {
        conversation_id: ConversationId,
        cursor: Option<EventId>,
    },
    Unsubscribe {
        conversation_id: ConversationId,
    },
    Send {
        conversation_id: ConversationId,
        text: Option<Arc<str>>,
        context: Option<Vec<NewContext>>,
        images: Option<Vec<String>>,
        replaces: Option<MessageId>,
        backfill: Option<bool>,
        when_busy: Option<WhenBusy>,
        idempotency_key: Option<String>,
    },
    Cancel {
        conversation_id: ConversationId,
        turn: Option<TurnId>,
    },
    Answer {
        id: PendingId,
        decision: Option<Choice>,
        answer: Option<Value>,
    },
    /// From now on, an `inbox` comes whenever what waits for you changes.
    Inbox {},
    /// From now on, an `activity` comes whenever your list of conversations changes.
    Activity {},
}

/// What the server sends besides the conversations' events.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SocketReply {
    Ok {
        r#ref: Value,
        turn: Option<TurnId>,
    },
    Error {
        r#ref: Value,
        error: ApiError,
    },
    Heartbeat,
    Inbox {
        #[schema(value_type = Vec<Card>)]
        pending: Arc<[Card]>,
    },
    Activity,
}

/// Open the WebSocket
///
/// Clients send `SocketCommand`s, and get `SocketReply`s and `Envelope`s. A browser passes its token
/// by offering the subprotocols `greenroom` and `bearer.TOKEN`.
#[utoipa::path(operation_id = "openSocket", responses((status = 101, description = "The socket is open")))]
#[get("/api/ws")]
pub async fn connect(
    server: Data<Server>,
    caller: ReqData<Caller>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let intake = Rc::<Intake>::default();
    let chunks = stream::try_unfold((payload.into_inner(), intake.clone()), async |(mut payload, intake)| {
        let chunk = intake.next(&mut payload).await;
        intake.was_refused.set(chunk.as_ref().is_err_and(|error| error.kind != ErrorKind::BadRequest));
        let chunk = chunk.map_err(|error| io::Error::other(error.to_string()))?;
        Ok(chunk.map(|chunk| (chunk, (payload, intake))))
    });
    let metered =
        Payload::from_request(&request, &mut dev::Payload::from(chunks.fuse().boxed_local())).into_inner();
    let payload = metered.map_err(|_| CommandError::Panicked)?;
    let (response, session, incoming) = actix_ws::handle_with_protocols(&request, payload, &[SUBPROTOCOL])
        .map_err(|error| ApiError::invalid(format!("{error}. Open this route with a WebSocket client")))?;
    let incoming =
        incoming.max_frame_size(BODY_LIMIT).aggregate_continuations().max_continuation_size(BODY_LIMIT);
    let connection = Connection {
        server,
        caller: caller.into_inner(),
        intake,
        outbox: Arc::default(),
        subscriptions: RefCell::default(),
        session_locks: Default::default(),
        heard: Cell::new(Instant::now()),
        wants_inbox: Notify::new(),
        wants_activity: Notify::new(),
    };
    actix_web::rt::spawn(Rc::new(connection).serve(session, incoming));
    Ok(response)
}

struct Connection {
    server: Data<Server>,
    caller: Caller,
    intake: Rc<Intake>,
    outbox: Arc<Outbox>,
    subscriptions: RefCell<HashMap<ConversationId, Arc<Subscriber>>>,
    session_locks: [Mutex<()>; LANES],
    heard: Cell<Instant>,
    wants_inbox: Notify,
    wants_activity: Notify,
}

impl Connection {
    async fn serve(self: Rc<Self>, session: Session, incoming: AggregatedMessageStream) {
        let revoked = self.caller.credential.revoked.cancelled();
        let reason = tokio::select! {
            reason = self.write(session.clone()) => reason.ok(),
            reason = self.read(incoming, &session) => Some(reason),
            () = revoked => Some((CloseCode::Policy, "the token was revoked").into()),
            () = self.keep_inbox() => None,
            () = self.report_activity() => None,
            () = self.beat(session.clone()) => None,
        };
        self.outbox.close();
        let _ = timeout(Duration::from_secs(1), session.close(reason)).await;
    }

    async fn write(&self, mut session: Session) -> Result<CloseReason, Closed> {
        while let Some(frame) = poll_fn(|cx| self.outbox.poll_next(cx)).await {
            let json = frame.json();
            if json.len() <= sse::PIECE {
                session.text(json).await?;
                continue;
            }
            let mut rest = json.into_bytes();
            session.continuation(Item::FirstText(rest.split_to(sse::PIECE))).await?;
            while rest.len() > sse::PIECE {
                session.continuation(Item::Continue(rest.split_to(sse::PIECE))).await?;
            }
            session.continuation(Item::Last(rest)).await?;
        }
        Ok(match self.server.closing.is_cancelled() {
            true => (CloseCode::Restart, "the server is stopping; resume from your cursors").into(),
            false => (CloseCode::Again, "events could not be delivered; resume from your cursors").into(),
        })
    }

    async fn keep_inbox(&self) {
        self.wants_inbox.notified().await;
        let user = &self.caller.user;
        let mut changes = self.server.notifier.watch(Topic::Inbox(user.clone()));
        let inbox = self.server.fairness.inboxes.of(user);
        let mut shown = None;
        loop {
            let count = *changes.borrow_and_update();
            let Ok(pending) = Box::pin(inbox.after(count, &self.server.conversations)).await else { return };
            let ids: Vec<_> = pending.iter().map(|card| card.id).collect();
            if shown.replace(ids.clone()) != Some(ids) {
                self.outbox.push(&Frame::plain(&SocketReply::Inbox { pending }));
            }
            tokio::time::sleep(FEED_SPACING).await;
            let _ = changes.changed().await;
        }
    }

    async fn report_activity(&self) {
        self.wants_activity.notified().await;
        let mut changes = self.server.notifier.watch(Topic::List(self.caller.user.clone()));
        loop {
            self.outbox.push(&Frame::plain(&SocketReply::Activity));
            tokio::time::sleep(FEED_SPACING).await;
            let _ = changes.changed().await;
        }
    }

    /// Scripts cannot see pings, so each goes with a heartbeat that they can.
    async fn beat(&self, mut session: Session) {
        let mut heartbeat = sse::heartbeat();
        while self.server.closing.run_until_cancelled(heartbeat.tick()).await.is_some() {
            self.outbox.push(&Frame::plain(&SocketReply::Heartbeat));
            if self.heard.get().elapsed() > SILENCE
                || !matches!(timeout(SILENCE, session.ping(b"")).await, Ok(Ok(())))
            {
                return;
            }
        }
        // The writer ends the connection, once it has sent what is waiting.
        self.outbox.close();
        std::future::pending().await
    }

    async fn read(self: &Rc<Self>, incoming: AggregatedMessageStream, session: &Session) -> CloseReason {
        let messages = incoming.map_err(|error| match error {
            ProtocolError::Overflow => (CloseCode::Size, body::too_large().to_string()).into(),
            _ if self.intake.was_refused.get() => {
                (CloseCode::Again, "the server is short of room; send it again").into()
            }
            other => (CloseCode::Protocol, other.to_string()).into(),
        });
        let reading = messages.try_for_each_concurrent(LANES, async |message| {
            self.heard.set(Instant::now());
            match &message {
                AggregatedMessage::Ping(bytes) | AggregatedMessage::Pong(bytes) => {
                    self.intake.discount(bytes.len())
                }
                _ => self.intake.clear(),
            }
            match message {
                AggregatedMessage::Text(text) => self.answer_to_the_end(text.into_bytes()).await,
                AggregatedMessage::Binary(bytes) => self.answer_to_the_end(bytes).await,
                AggregatedMessage::Ping(bytes) => session.clone().pong(&bytes).await.unwrap_or(()),
                AggregatedMessage::Pong(_) => {}
                AggregatedMessage::Close(_) => return Err(CloseCode::Normal.into()),
            }
            Ok(())
        });
        reading.await.err().unwrap_or(CloseCode::Normal.into())
    }

    /// A command that has been read is carried out, even if the socket closes meanwhile.
    async fn answer_to_the_end(self: &Rc<Self>, json: Bytes) {
        let connection = self.clone();
        let _ = actix::spawn(async move { connection.answer(&json).await }).await;
    }

    async fn answer(&self, json: &[u8]) {
        let (r#ref, result) = match parse(json) {
            (r#ref, Ok(command)) => (r#ref, self.obey(command).await),
            (r#ref, Err(error)) => (r#ref, Err(error)),
        };
        self.outbox.push(&Frame::plain(&match result {
            Ok(turn) => SocketReply::Ok { r#ref, turn },
            Err(error) => SocketReply::Error { r#ref, error },
        }));
    }

    async fn obey(&self, command: SocketCommand) -> Result<Option<TurnId>, ApiError> {
        use SocketCommand as Command;
        let lane = |id: ConversationId| self.session_locks[id.shard(LANES)].lock();
        let handle = |id| self.server.conversations.open(self.caller.clone(), id);
        match command {
            Command::Subscribe { conversation_id: id, cursor } => {
                let _in_order = lane(id).await;
                self.subscribe(handle(id).await?, cursor).await.map(|()| None)
            }
            Command::Unsubscribe { conversation_id: id } => {
                let _in_order = lane(id).await;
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
                let _in_order = lane(id).await;
                client_key("idempotency_key", idempotency_key.as_deref())?;
                let handle = handle(id).await?;
                let submit = NewMessage { text, context, images, when_busy, replaces, backfill }
                    .into_submit(&self.server, &handle)
                    .await?;
                Ok(Some(handle.submit(Submit { idempotency_key, ..submit }).await?))
            }
            Command::Cancel { conversation_id: id, turn } => {
                let _in_order = lane(id).await;
                Ok(handle(id).await?.ask(Cancel(turn)).await?)
            }
            Command::Inbox {} => {
                self.wants_inbox.notify_one();
                Ok(None)
            }
            Command::Activity {} => {
                self.wants_activity.notify_one();
                Ok(None)
            }
            Command::Answer { id, decision, answer } => {
                let (_, started_turn) =
                    self.server.conversations.decide(&self.caller, id, Reply { decision, answer }).await?;
                Ok(started_turn)
            }
        }
    }

    /// Replaces an earlier subscription to the same conversation.
    async fn subscribe(&self, handle: ConversationAccess, cursor: Option<EventId>) -> Result<(), ApiError> {
        self.subscriptions.borrow_mut().remove(&handle.conversation);
        if self.subscriptions.borrow().len() >= MAX_SUBSCRIPTIONS {
            let message =
                format!("a socket carries at most {MAX_SUBSCRIPTIONS} conversations. Unsubscribe from some");
            return Err(ApiError::new(ErrorKind::RateLimit, message));
        }
        let viewer = Subscriber::on_shared_connection(self.outbox.clone(), self.caller.credential.clone());
        handle.subscribe(&viewer, cursor).await?;
        self.subscriptions.borrow_mut().insert(handle.conversation, viewer);
        Ok(())
    }
}

/// The `ref` is read apart, so that even a faulty command's error can repeat it.
fn parse(json: &[u8]) -> (Value, Result<SocketCommand, ApiError>) {
    match body::parse::<serde_json::Map<String, Value>>(json) {
        Ok(mut fields) => {
            let r#ref = fields.remove("ref").unwrap_or_default();
            let command = serde_json::from_value(fields.into());
            (
                r#ref,
                command.map_err(|error| ApiError::invalid(crate::model::shorten(&error.to_string(), 400))),
            )
        }
        Err(error) => (Value::Null, Err(error)),
    }
}
