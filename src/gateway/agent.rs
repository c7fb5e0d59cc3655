//! A call to an agent. It becomes a conversation, so that its approvals reach the inbox.

use std::future::ready;

use futures_util::{StreamExt, stream};

use super::Call;
use super::reply::{Piece, Pieces, stopped};
use crate::actors::{Cancel, Submit};
use crate::fanout::Subscriber;
use crate::model::{
    Attached, Attachment, AttachmentKind, Channel, Conversation, Envelope, Event, ProviderRequest, Role,
};
use crate::server::access::ConversationAccess;
use crate::server::error::ApiError;
use crate::turn::read_image;

/// Stops the turn when the caller hangs up.
struct Line(Option<ConversationAccess>);

impl Drop for Line {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            actix::spawn(async move { permit.ask(Cancel(None)).await });
        }
    }
}

pub async fn ask(call: Call, mut request: ProviderRequest) -> Result<Pieces, ApiError> {
    let images =
        request.history.iter().flat_map(|entry| &entry.images).filter_map(|url| read_image(url).ok());
    let mut attached = Attached { items: images.collect(), ..Attached::default() };
    let text = request.history.pop().map(|last| last.text).unwrap_or_default();
    if !request.history.is_empty() {
        let lines = request.history.iter().map(|entry| {
            format!("{}: {}", if entry.role == Role::User { "User" } else { "Assistant" }, entry.text)
        });
        let earlier = lines.collect::<Vec<_>>().join("\n\n");
        attached.items.push(Attachment::new(
            AttachmentKind::Page,
            "The conversation so far".into(),
            None,
            earlier.into(),
        ));
    }
    let conversation = Conversation {
        instructions: request.system,
        bare: true,
        ..Conversation::new(call.caller.user.clone(), call.provider.id.clone(), call.model)
    };
    call.server.conversations.create(&conversation).await?;
    let viewer = Subscriber::alone(call.caller.credential.clone());
    let submit =
        Submit { attached, viewer: Some(viewer.clone()), ..Submit::new(call.caller.user.clone(), text) };
    let mut line = Line(Some(call.server.conversations.open(call.caller, conversation.id).await?));
    if let Some(permit) = &line.0
        && let Err(refusal) = permit.submit(submit).await
    {
        permit.delete().await?;
        return Err(refusal.into());
    }
    let frames = stream::poll_fn(move |cx| viewer.outbox.poll_next(cx));
    let pieces = frames.filter_map(move |frame| {
        let json = frame.json();
        let event = serde_json::from_str::<Envelope>(&json).ok().map(|envelope| envelope.event);
        line.0.take_if(|_| event.as_ref().is_some_and(Event::ends_turn));
        ready(event.and_then(piece))
    });
    Ok(pieces.boxed_local())
}

fn piece(event: Event) -> Option<Result<Piece, ApiError>> {
    Some(match event {
        Event::Delta { text } => Ok(Piece::Written(Channel::Text, text.into())),
        Event::Reasoning { text } => Ok(Piece::Written(Channel::Reasoning, text.into())),
        Event::Done { message } => {
            let reason = if message.truncated { "length" } else { "stop" };
            Ok(Piece::End {
                reason,
                usage: message.usage.unwrap_or_default(),
                text: Some(message.text.into()),
            })
        }
        // A client's library repeats a call after a 409, a 429 or a 5xx, and the agent may have acted.
        Event::Failed { message } | Event::Cancelled { message } => {
            Err(message.error.map_or_else(stopped, ApiError::from).not_to_repeat())
        }
        _ => return None,
    })
}
