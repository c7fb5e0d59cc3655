//! Routes that return content in full: a whole conversation as a file, and one step with all of its result. Other
//! routes give a page of messages at a time, and cut long results short.
//!
//! A file is read from the store and sent a few messages at a time, so its size takes no memory.

mod markdown;

use std::sync::Arc;

use actix_web::body::SizedStream;
use actix_web::http::header::{ContentDisposition, ContentType, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{Data, Path, Query};
use actix_web::{HttpResponse, get};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::actors::{CommandError, Read};
use crate::conversations::ConversationHandle;
use crate::conversations::StoredContent;
use crate::model::{
    AttachedView, Conversation, ConversationId, Message, MessageId, MessageView, StepView, Summary,
};
use crate::server::Server;
use crate::server::download::{self, Output};
use crate::server::error::ApiError;
use crate::store::MessageInfo;

/// The format of an export.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// The current branch.
    #[default]
    #[serde(alias = "md")]
    Markdown,
    /// Every branch, with the attachments' content.
    Json,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Markdown => "md",
            Self::Json => "json",
        }
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Markdown => "text/markdown; charset=utf-8",
            Self::Json => "application/json",
        }
    }
}

#[derive(Deserialize, IntoParams)]
pub struct ExportQuery {
    #[serde(default)]
    #[param(inline)]
    format: Format,
}

/// The fields of a JSON export that come before its `messages` and `attachments`.
#[derive(Serialize)]
struct Heading {
    #[serde(flatten)]
    summary: Summary,
    /// The last message of the current branch.
    head: Option<MessageId>,
    /// The attachments that wait for the next message.
    attached: AttachedView,
}

/// Export a conversation
#[utoipa::path(operation_id = "exportConversation", params(("id" = ConversationId, Path), ExportQuery), responses(
    (status = 200, description = "The file", body = String),
))]
#[get("/api/conversations/{id}/export")]
pub async fn export(
    server: Data<Server>,
    handle: ConversationHandle,
    Query(query): Query<ExportQuery>,
) -> Result<HttpResponse, ApiError> {
    let id = handle.conversation;
    let conversation = Arc::new(handle.ask(Read).await?.conversation);
    let content = handle.stored_content();
    // The outline is the tree of messages with their sizes, and without their content.
    let read_outline = async move { Ok(content.outline().await?) };
    let outline = server.fairness.queues.store.run(&handle.principal.user, read_outline).await?;
    let messages = match query.format {
        Format::Markdown => outline.branch(conversation.head),
        Format::Json => outline.oldest_first(),
    };
    let content = handle.stored_content();
    let body = server.download(&handle.principal).body(async move |output| {
        let export = Export { content, conversation, messages, output };
        match query.format {
            Format::Markdown => export.send_markdown().await,
            Format::Json => export.send_json().await,
        }
    });
    Ok(HttpResponse::Ok()
        .content_type(query.format.content_type())
        .insert_header(ContentDisposition::attachment(format!("greenroom-{id}.{}", query.format.extension())))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .streaming(body))
}

#[derive(Deserialize)]
pub struct StepPath {
    message: String,
    step: String,
}

/// Read one step of an answer, with all of its result
#[utoipa::path(
    operation_id = "readStep",
    params(("id" = ConversationId, Path), ("message" = MessageId, Path), ("step" = String, Path)),
    responses((status = 200, description = "The step", body = StepView)),
)]
#[get("/api/conversations/{id}/messages/{message}/tools/{step}")]
pub async fn step(
    server: Data<Server>,
    handle: ConversationHandle,
    path: Path<StepPath>,
) -> Result<HttpResponse, ApiError> {
    let not_found = || ApiError::not_found("this conversation has no such message, or that has no such step");
    let message_id: MessageId = path.message.parse().map_err(|_| not_found())?;
    let info = handle.stored_content().message_info(message_id).await?.ok_or_else(not_found)?;

    // The stored row of a running answer is empty, so such an answer is read from the conversation's actor.
    let mut running_answer = None;
    if info.is_open {
        running_answer =
            handle.ask(Read).await?.messages.into_iter().find(|message| message.id == message_id);
    }
    let download = server.download(&handle.principal);
    let permit =
        download.reserve(running_answer.as_ref().map_or(info.size, |message| message.size())).await?;
    let message = match running_answer {
        Some(message) => message,
        None => {
            let content = handle.stored_content();
            let read_message = async move { Ok(content.message(message_id).await?) };
            server
                .fairness
                .queues
                .store
                .run(&handle.principal.user, read_message)
                .await?
                .ok_or_else(not_found)?
        }
    };

    let record = message.steps().find(|record| record.step.id == path.step).ok_or_else(not_found)?;
    let view = StepView::whole(record);
    let json = download::encoded(move || download::json(&view)).await?;
    let body = SizedStream::new(json.len() as u64, download.body_of(permit, json));
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(body))
}

/// An export that is being sent.
struct Export {
    content: StoredContent,
    conversation: Arc<Conversation>,
    /// The messages to send, in order. Their content is read only just before it is sent.
    messages: Vec<MessageInfo>,
    output: Output,
}

impl Export {
    async fn send_json(&self) -> Result<(), ApiError> {
        let conversation = self.conversation.clone();
        let heading = pretty(&Heading {
            summary: Summary::from(&*conversation),
            head: conversation.head,
            attached: AttachedView::from(&conversation.attached),
        });
        // The heading's object is left open, and the other two fields are streamed into it.
        let fields = heading.strip_suffix("\n}").unwrap_or(&heading);
        self.output.send_text(&format!("{fields},\n  \"messages\": [\n")).await?;

        // The attachments' ids and sizes are collected as the messages are encoded, and their content is sent after the
        // messages. The list starts with the attachments that wait for the next message.
        let unsent = conversation.attached.items.iter().map(|item| (item.id, item.size));
        let attachment_sizes = Arc::new(Mutex::new(unsent.collect::<IndexMap<_, _>>()));
        let found_sizes = attachment_sizes.clone();
        let encode = move |message: &Message| {
            found_sizes.lock().extend(message.attached.items.iter().map(|item| (item.id, item.size)));
            pretty(&MessageView::whole(message, &conversation))
        };
        self.send_messages(",\n", encode).await?;

        self.output.send_text("\n  ],\n  \"attachments\": {").await?;
        let attachment_sizes = std::mem::take(&mut *attachment_sizes.lock());
        for (index, (attachment, size)) in attachment_sizes.into_iter().enumerate() {
            let separator = if index > 0 { "," } else { "" };
            self.output.send_text(&format!("{separator}\n    \"{attachment}\": ")).await?;
            let content = self.content.clone();
            let encoding = async move {
                // `Gone` means that the conversation was deleted during the export.
                let text = content.attachment(attachment).await?.ok_or(CommandError::Gone)?;
                download::encoded(move || download::json(&text)).await
            };
            self.output.send(size, encoding).await?;
        }
        self.output.send_text("\n  }\n}\n").await
    }

    async fn send_markdown(&self) -> Result<(), ApiError> {
        self.output.send_text(&markdown::title(&self.conversation)).await?;
        self.send_messages("", markdown::section).await
    }

    /// Reads, encodes and sends the messages a batch at a time, with `separator` between any two.
    async fn send_messages(
        &self,
        separator: &'static str,
        encode: impl Fn(&Message) -> String + Clone + Send + 'static,
    ) -> Result<(), ApiError> {
        let encode_batch = |batch: Vec<MessageInfo>| {
            let content = self.content.clone();
            let encode = encode.clone();
            async move {
                let messages = content.messages(&batch).await?;
                download::encoded(move || {
                    let texts: Vec<_> = messages.into_iter().map(|message| encode(&message)).collect();
                    texts.join(separator).into_bytes()
                })
                .await
            }
        };
        self.output.send_batches(&self.messages, |message| message.size, separator, encode_batch).await
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("an export holds only what JSON can express")
}
