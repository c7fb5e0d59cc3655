//! A conversation as a file: Markdown to read, or JSON that holds all of it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use actix_web::http::header::{ContentDisposition, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{self, Data, Query};
use actix_web::{HttpResponse, get};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::actors::{Read, Refusal};
use crate::model::{
    AttachedView, Conversation, ConversationId, Message, MessageId, MessageView, Part, Role, Status, Summary,
};
use crate::server::Server;
use crate::server::access::Permit;
use crate::server::error::ApiError;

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

#[derive(Serialize)]
struct Export<'a> {
    #[serde(flatten)]
    summary: Summary,
    /// The last message of the current branch.
    head: Option<MessageId>,
    messages: Vec<MessageView<'a>>,
    attached: AttachedView,
    /// By id.
    attachments: BTreeMap<String, Arc<str>>,
}

/// Export a conversation
#[utoipa::path(operation_id = "exportConversation", params(("id" = ConversationId, Path), ExportQuery), responses(
    (status = 200, description = "The file", body = String),
))]
#[get("/api/conversations/{id}/export")]
pub async fn export(
    server: Data<Server>,
    permit: Permit,
    Query(query): Query<ExportQuery>,
) -> Result<HttpResponse, ApiError> {
    let (store, conversation) = (&server.directory.services.store, permit.ask(Read).await?.conversation);
    let tree = store.tree(conversation.id).await?;
    let (extension, content_type, body) = match query.format {
        Format::Markdown => (
            "md",
            "text/markdown; charset=utf-8",
            web::block(move || markdown(&conversation, &tree.branch(conversation.head))).await,
        ),
        Format::Json => {
            let messages = tree.into_messages();
            store.fill(conversation.id, attachments(&conversation, &messages)).await?;
            ("json", "application/json", web::block(move || json(&conversation, &messages)).await)
        }
    };
    Ok(HttpResponse::Ok()
        .content_type(content_type)
        .insert_header(ContentDisposition::attachment(format!(
            "greenroom-{}.{extension}",
            permit.conversation
        )))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(body.map_err(|_| Refusal::Panicked)?))
}

fn attachments<'a>(
    conversation: &'a Conversation,
    messages: &'a [Arc<Message>],
) -> impl Iterator<Item = &'a crate::model::Attachment> {
    messages.iter().flat_map(|message| &message.attached.items).chain(&conversation.attached.items)
}

fn json(conversation: &Conversation, messages: &[Arc<Message>]) -> String {
    let whole = Export {
        summary: conversation.into(),
        head: conversation.head,
        messages: messages.iter().map(|message| MessageView::new(message, conversation)).collect(),
        attached: (&conversation.attached).into(),
        attachments: attachments(conversation, messages)
            .map(|item| (item.id.to_string(), item.content()))
            .collect(),
    };
    serde_json::to_string_pretty(&whole).expect("an export holds only what JSON can express")
}

/// Messages are Markdown already. Everything else from outside goes in a code span, and stays text.
fn markdown(conversation: &Conversation, branch: &[Arc<Message>]) -> String {
    let title = conversation
        .title
        .as_deref()
        .unwrap_or("Conversation")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let mut file = format!("# {}\n", title.replace('\\', r"\\").replace('<', r"\<").replace('[', r"\["));
    let mut paragraph = |text: &str| write!(file, "\n{text}\n").expect("a string takes any text");
    for message in branch {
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
        for step in message.parts.iter().filter_map(Part::tool) {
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
    }
    file
}

fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    format!("{fence} {} {fence}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}
