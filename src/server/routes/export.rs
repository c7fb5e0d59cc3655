//! A conversation as a file: Markdown to read, or JSON that holds all of it.
//!
//! The file is read from the store and sent a few messages at a time, so its size takes no memory.

use std::fmt::Write;
use std::sync::Arc;

use actix_web::http::header::{ContentDisposition, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{Data, Query};
use actix_web::{HttpResponse, get};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::actors::{CommandError, Read};
use crate::model::{
    AttachedView, Conversation, ConversationId, Message, MessageId, MessageView, Role, Status, Summary,
};
use crate::server::Server;
use crate::server::access::ConversationAccess;
use crate::server::download::{self, Download, Output};
use crate::server::error::ApiError;
use crate::store::{MessageInfo, Store};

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
    attached: AttachedView,
}

/// Export a conversation
#[utoipa::path(operation_id = "exportConversation", params(("id" = ConversationId, Path), ExportQuery), responses(
    (status = 200, description = "The file", body = String),
))]
#[get("/api/conversations/{id}/export")]
pub async fn export(
    server: Data<Server>,
    permit: ConversationAccess,
    Query(query): Query<ExportQuery>,
) -> Result<HttpResponse, ApiError> {
    let conversation = Arc::new(permit.ask(Read).await?.conversation);
    let store = server.store.clone();
    let outline = {
        let (store, id) = (store.clone(), conversation.id);
        server
            .fairness
            .queues
            .store
            .run(&permit.caller.user, async move { Ok(store.outline(id).await?) })
            .await?
    };
    let (extension, content_type, messages) = match query.format {
        Format::Markdown => ("md", "text/markdown; charset=utf-8", outline.branch(conversation.head)),
        Format::Json => ("json", "application/json", outline.oldest_first()),
    };
    let body = Download::new(&server, &permit.caller).body(async move |output| {
        let export = Export { store, conversation, messages, output };
        match query.format {
            Format::Markdown => export.markdown().await,
            Format::Json => export.json().await,
        }
    });
    Ok(HttpResponse::Ok()
        .content_type(content_type)
        .insert_header(ContentDisposition::attachment(format!(
            "greenroom-{}.{extension}",
            permit.conversation
        )))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .streaming(body))
}

struct Export {
    store: Store,
    conversation: Arc<Conversation>,
    messages: Vec<MessageInfo>,
    output: Output,
}

impl Export {
    async fn json(&self) -> Result<(), ApiError> {
        let conversation = self.conversation.clone();
        let heading = Heading {
            summary: Summary::from(&*conversation),
            head: conversation.head,
            attached: AttachedView::from(&conversation.attached),
        };
        let heading = pretty(&heading);
        let fields = heading.strip_suffix("\n}").unwrap_or(&heading);
        self.output.send_text(&format!("{fields},\n  \"messages\": [\n")).await?;

        let waiting = conversation.attached.items.iter().map(|item| (item.id, item.size));
        let sizes = Arc::new(Mutex::new(waiting.collect::<IndexMap<_, _>>()));
        let seen_sizes = sizes.clone();
        self.send_messages(",\n", move |message| {
            seen_sizes.lock().extend(message.attached.items.iter().map(|item| (item.id, item.size)));
            pretty(&MessageView::whole(message, &conversation))
        })
        .await?;

        self.output.send_text("\n  ],\n  \"attachments\": {").await?;
        let sizes = std::mem::take(&mut *sizes.lock());
        for (index, (item, size)) in sizes.into_iter().enumerate() {
            let separator = if index > 0 { "," } else { "" };
            self.output.send_text(&format!("{separator}\n    \"{item}\": ")).await?;
            let (store, id) = (self.store.clone(), self.conversation.id);
            let encoding = async move {
                let content = store.attachment(id, item).await?.ok_or(CommandError::Gone)?;
                download::encoded(move || download::json(&content)).await
            };
            self.output.send(size, encoding).await?;
        }
        self.output.send_text("\n  }\n}\n").await
    }

    async fn markdown(&self) -> Result<(), ApiError> {
        let title = self.conversation.title.as_deref().unwrap_or("Conversation");
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        let title = title.replace('\\', r"\\").replace('<', r"\<").replace('[', r"\[");
        self.output.send_text(&format!("# {title}\n")).await?;
        self.send_messages("", markdown).await
    }

    async fn send_messages(
        &self,
        separator: &'static str,
        encode: impl Fn(&Message) -> String + Clone + Send + 'static,
    ) -> Result<(), ApiError> {
        let encode_batch = |batch: Vec<MessageInfo>| {
            let store = self.store.clone();
            let id = self.conversation.id;
            let encode = encode.clone();
            async move {
                let messages = store.messages(id, &batch).await?;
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

/// Messages are Markdown already. Everything else from outside goes in a code span, and stays text.
fn markdown(message: &Message) -> String {
    let mut section = String::new();
    let mut paragraph = |text: &str| write!(section, "\n{text}\n").expect("a string takes any text");
    paragraph(&match (message.role, &message.provider, &message.model) {
        (Role::Assistant, Some(provider), Some(model)) => {
            format!("## Assistant, {}", code(&format!("{provider}/{model}")))
        }
        _ => format!("## User, {}", code(message.author.as_str())),
    });
    for item in &message.attached.items {
        paragraph(&format!(
            "Attached: {}",
            code(&format!("{} {}", item.title, item.url.as_deref().unwrap_or_default()))
        ));
    }
    for step in message.steps().map(|record| &record.step) {
        paragraph(&format!("Tool: {}", code(&format!("{} {}", step.name, step.preview))));
    }
    paragraph(message.text());
    // An answer that was cut inside a code block would swallow the rest of the file.
    if message.text().lines().filter(|line| line.trim_start().starts_with("```")).count() % 2 == 1 {
        paragraph("```");
    }
    if let Some(offer) = &message.choices {
        paragraph(&format!(
            "{} {}",
            code(&offer.question),
            offer.choices.iter().map(|choice| code(choice)).collect::<Vec<_>>().join(" / ")
        ));
    }
    match (&message.error, message.status) {
        (Some(error), _) => paragraph(&format!("*Failed:* {}", code(&error.message))),
        (None, Status::Done) if message.truncated => paragraph("*Cut short.*"),
        (None, Status::Done) => {}
        (None, status) => paragraph(&format!("*({})*", status.as_str())),
    }
    section
}

fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    format!("{fence} {} {fence}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}
