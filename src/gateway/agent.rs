//! Serves a request to an agent. The request becomes a conversation, so that people can see and decide the
//! agent's cards.

use std::future::ready;

use futures_util::{StreamExt, stream};

use super::admission::Target;
use super::reply::{AnswerEnd, AnswerEvent, AnswerEvents, FinishReason, stopped};
use crate::actors::{Cancel, Submit};
use crate::conversations::ConversationHandle;
use crate::fanout::Subscriber;
use crate::model::{
    Attached, Attachment, AttachmentKind, Channel, Conversation, Envelope, Event, HistoryMessage,
    ProviderRequest, Role,
};
use crate::server::error::ApiError;
use crate::turn::read_image;

/// Cancels the conversation's turn when the caller hangs up, unless it has been disarmed at the turn's end.
struct CancelOnDrop(Option<ConversationHandle>);

impl CancelOnDrop {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(handle) = self.0.take() {
            // `ask` sends a command to the conversation's actor. `Cancel(None)` stops whichever turn is running.
            actix::spawn(async move { handle.ask(Cancel(None)).await });
        }
    }
}

/// Starts a turn in a new conversation, and returns its output. Dropping the output cancels the turn.
pub async fn start(target: Target, request: ProviderRequest) -> Result<AnswerEvents, ApiError> {
    let Target { server, caller, provider, model } = target;
    // `alone` makes a subscriber that shares its connection with no other.
    let subscriber = Subscriber::alone(caller.credential.clone());
    let text = request.history.last().map(HistoryMessage::text).unwrap_or_default();
    let submit = Submit {
        attached: attachments(&request.history),
        subscriber: Some(subscriber.clone()),
        ..Submit::new(caller.user.clone(), text.into())
    };
    let conversation = Conversation {
        instructions: request.system,
        // The caller's own system prompt is the only one, and the turn makes only one call.
        bare: true,
        ..Conversation::new(caller.user.clone(), provider.id.clone(), model)
    };
    server.conversations.create(&conversation).await?;
    let handle = server.conversations.open(caller, conversation.id).await?;
    if let Err(error) = handle.submit(submit).await {
        handle.delete().await?;
        return Err(error.into());
    }

    let mut cancel_on_drop = CancelOnDrop(Some(handle));
    // Each frame is one of the conversation's events, already encoded for a client, so it is parsed back here.
    let frames = stream::poll_fn(move |cx| subscriber.outbox.poll_next(cx));
    let events = frames.filter_map(move |frame| {
        let json = frame.json();
        let Ok(Envelope { event, .. }) = serde_json::from_str(&json) else { return ready(None) };
        if event.ends_turn() {
            cancel_on_drop.disarm();
        }
        ready(answer_event(event))
    });
    Ok(events.boxed_local())
}

/// What goes with the last message: every image, and the earlier messages as one text attachment.
fn attachments(history: &[HistoryMessage]) -> Attached {
    let image_urls = history.iter().flat_map(HistoryMessage::images);
    let mut items: Vec<_> = image_urls.filter_map(|url| read_image(url).ok()).collect();
    if let [earlier @ .., _last] = history
        && !earlier.is_empty()
    {
        let mut paragraphs = Vec::new();
        for message in earlier {
            let speaker = if message.role == Role::User { "User" } else { "Assistant" };
            paragraphs.push(format!("{speaker}: {}", message.text()));
        }
        let title = "The conversation so far".into();
        // `Page` is the kind for plain text, such as a web page's. The `None` is its URL.
        items.push(Attachment::new(AttachmentKind::Page, title, None, paragraphs.join("\n\n").into()));
    }
    Attached { items, ..Attached::default() }
}

/// Translates one of the conversation's events. Returns `None` for those that a chat completion has no place for.
fn answer_event(event: Event) -> Option<Result<AnswerEvent, ApiError>> {
    Some(match event {
        Event::Delta { text } => Ok(AnswerEvent::Delta(Channel::Text, text.into())),
        Event::Reasoning { text } => Ok(AnswerEvent::Delta(Channel::Reasoning, text.into())),
        Event::Done { message } => Ok(AnswerEvent::End(AnswerEnd {
            reason: if message.truncated { FinishReason::Length } else { FinishReason::Stop },
            usage: message.usage.unwrap_or_default(),
            // The agent's final version of the answer, which can differ from what it streamed.
            whole_text: Some(message.text.into()),
        })),
        // A client's library repeats a request after a 409, a 429 or a 5xx. That is forbidden here, because the agent
        // may already have acted. A cancelled answer has no error of its own, and gets the one for a stopped call.
        Event::Failed { message } | Event::Cancelled { message } => {
            Err(message.error.map_or_else(stopped, ApiError::from).not_to_repeat())
        }
        _ => return None,
    })
}
