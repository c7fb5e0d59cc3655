//! Attaching pages, PDFs and images, and reading them back. No URL is ever fetched.
//!
//! The API's `context` is the attachments that are text: web pages, video transcripts and the text of PDFs.

use std::sync::Arc;
use std::time::Duration;

use actix_web::body::SizedStream;
use actix_web::http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{self, Data, Json, Path};
use actix_web::{HttpResponse, delete, get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::actors::{AddAttachments, CommandError, RemoveAttachment};
use crate::conversations::ConversationHandle;
use crate::documents::pdf::{self, PdfError};
use crate::model::{
    Access, Attached, AttachedView, Attachment, AttachmentId, AttachmentKind, ConversationId, UserId,
    embedded, shorten,
};
use crate::server::Server;
use crate::server::body::{Body, at_most};
use crate::server::error::{ApiError, ErrorKind};
use crate::turn::{read_image, without_credentials};

const MAX_CONTEXT_ITEMS: usize = 64;
const MAX_TITLE_CHARS: usize = 500;
const MAX_URL_CHARS: usize = 8192;
/// The time limit for a PDF, including its wait in the queue. Reading alone has a shorter limit.
const PDF_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewContext {
    #[serde(default)]
    title: String,
    url: Option<String>,
    /// The content. Give this or `pdf`.
    text: Option<Arc<str>>,
    /// A PDF in base64, which is attached as its text.
    pdf: Option<String>,
    kind: Option<ContextKind>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ContextKind {
    Page,
    /// A transcript.
    Video,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAttachments {
    pub context: Option<Vec<NewContext>>,
    /// Each an http(s) URL or a base64 `data:` URL.
    pub images: Option<Vec<String>>,
}

impl NewAttachments {
    /// Checks the items, and extracts the text of PDFs. An image that cannot be used is left out, with the reason.
    pub async fn read(self, server: &Server, user: &UserId) -> Result<Attached, ApiError> {
        let context = self.context.unwrap_or_default();
        let images = self.images.unwrap_or_default();
        if context.is_empty() && images.is_empty() {
            return Ok(Attached::default());
        }
        if context.len() > MAX_CONTEXT_ITEMS {
            return Err(ApiError::invalid(format!(
                "`context` has more than {MAX_CONTEXT_ITEMS} items. Join some of them"
            )));
        }
        let mut texts = Vec::new();
        for item in context {
            texts.push(item.read(server, user).await?);
        }
        // Hashing and decoding megabytes would hold up this worker's streams.
        let build_attached = move || {
            let items = texts
                .into_iter()
                .map(|item: ContextText| Attachment::new(item.kind, item.title, item.url, item.text))
                .collect();
            let mut attached = Attached { items, ..Attached::default() };
            for image in images {
                match read_image(&image) {
                    Ok(image) => attached.items.push(image),
                    Err(why) => attached.leave_out(why),
                }
            }
            attached
        };
        // `web::block` fails only if the closure panics.
        Ok(web::block(build_attached).await.map_err(|_| CommandError::Panicked)?)
    }
}

/// An item of `context` that has been checked, and turned into text.
struct ContextText {
    kind: AttachmentKind,
    title: String,
    url: Option<String>,
    text: Arc<str>,
}

impl NewContext {
    /// Checks this item, and turns it into text.
    async fn read(self, server: &Server, user: &UserId) -> Result<ContextText, ApiError> {
        at_most(MAX_URL_CHARS, "context.url", self.url.as_deref())?;
        // In the prompt, the title and the URL each take one line.
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let title = shorten(&one_line(&self.title), MAX_TITLE_CHARS);
        let url = self.url.map(|url| one_line(&without_credentials(&url))).filter(|url| !url.is_empty());
        let (kind, text) = match (self.text, self.pdf, self.kind) {
            (Some(text), None, _) if text.trim().is_empty() => {
                return Err(ApiError::invalid(format!(
                    "the context {title:?} has no text. Send its content: a URL is never fetched"
                )));
            }
            (Some(text), None, Some(ContextKind::Video)) => (AttachmentKind::Video, text),
            (Some(text), None, _) => (AttachmentKind::Page, text),
            (None, Some(pdf), _) => {
                (AttachmentKind::Pdf, queue_and_read_pdf(server, user, pdf, &title).await?.into())
            }
            _ => {
                return Err(ApiError::invalid(
                    "each item of `context` needs either `text` or `pdf`. A URL is never fetched",
                ));
            }
        };
        Ok(ContextText { kind, title, url, text })
    }
}

/// Extracts a PDF's text through the fair queue. Refuses at once if too many of the person's PDFs are already waiting.
async fn queue_and_read_pdf(
    server: &Server,
    user: &UserId,
    base64: String,
    title: &str,
) -> Result<String, ApiError> {
    const BUSY: &str = "too many PDFs are being read. Send it again";
    let queues = &server.fairness.queues;
    // The semaphore has a permit for each byte of PDF that this person may have waiting.
    let Ok(_waiting_bytes) = queues.pdf_bytes.semaphore(user).try_acquire_many_owned(base64.len() as u32)
    else {
        return Err(ApiError::new(ErrorKind::RateLimit, BUSY));
    };
    let reading = queues.pdfs.run(user, read_pdf(base64, title.to_owned()));
    timeout(PDF_TIMEOUT, reading).await.map_err(|_| ApiError::new(ErrorKind::Unavailable, BUSY))?
}

/// Extracts a PDF's text. `base64` may also be a `data:` URL. `title` is for error messages.
async fn read_pdf(base64: String, title: String) -> Result<String, ApiError> {
    let decode = move || {
        // `embedded` splits a `data:` URL into its media type and its base64.
        let base64 = embedded(&base64).map_or(&*base64, |(_, data)| data);
        BASE64_STANDARD.decode(base64.split_ascii_whitespace().collect::<String>())
    };
    let bytes = web::block(decode).await.map_err(|_| CommandError::Panicked)?;
    let bytes = bytes.map_err(|error| ApiError::invalid(format!("`pdf` must be base64: {error}")))?;
    pdf::text(&bytes).await.map_err(|error| {
        // `Reader` means that the PDF reader could not be run, which is no fault of the file.
        let kind =
            if let PdfError::Reader(_) = error { ErrorKind::Unavailable } else { ErrorKind::BadRequest };
        ApiError::new(kind, format!("the PDF {title:?} {error}"))
    })
}

/// Attach things for the next message, without starting a turn
#[utoipa::path(operation_id = "attach", params(("id" = ConversationId, Path)), request_body = NewAttachments, responses(
    (status = 200, description = "All that now waits for the next message", body = AttachedView),
))]
#[post("/api/conversations/{id}/attachments")]
pub async fn attach(
    server: Data<Server>,
    handle: ConversationHandle,
    Body(new): Body<NewAttachments>,
) -> Result<Json<AttachedView>, ApiError> {
    handle.require(Access::Writer)?;
    let attached = new.read(&server, &handle.principal.user).await?;
    if attached.is_empty() {
        return Err(ApiError::invalid("there is nothing to attach. Send `context` or `images`"));
    }
    Ok(Json(AttachedView::from(&handle.ask(AddAttachments(handle.principal.user.clone(), attached)).await?)))
}

/// Read an attachment: its text, its image, or the link to an image that is not embedded
#[utoipa::path(operation_id = "readAttachment", params(("id" = ConversationId, Path), ("attachment" = AttachmentId, Path)), responses(
    (status = 200, description = "The content", body = String),
))]
#[get("/api/conversations/{id}/attachments/{attachment}")]
pub async fn read(
    server: Data<Server>,
    handle: ConversationHandle,
    path: Path<(String, String)>,
) -> Result<HttpResponse, ApiError> {
    let stored = handle.stored_content();
    let (_, attachment_id) = path.into_inner();
    let item = attachment_id.parse().map_err(|_| no_such_attachment())?;
    let size = stored.attachment_size(item).await?.ok_or_else(no_such_attachment)?;
    let download = server.download(&handle.principal);
    let permit = download.reserve(size).await?;
    let content = stored.attachment(item).await?.ok_or_else(no_such_attachment)?;
    let (content_type, bytes) =
        web::block(move || as_file(&content)).await.map_err(|_| CommandError::Panicked)?;
    Ok(HttpResponse::Ok()
        .content_type(content_type)
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((CONTENT_SECURITY_POLICY, "sandbox"))
        .body(SizedStream::new(bytes.len() as u64, download.body_of(permit, bytes))))
}

/// Returns the media type and the bytes to serve for stored content: an image if it is a `data:` URL, or else text.
fn as_file(content: &str) -> (String, Vec<u8>) {
    if let Ok(image) = read_image(content)
        && image.url.is_none()
        && let Some((_, base64)) = embedded(content)
        && let Ok(bytes) = BASE64_STANDARD.decode(base64)
    {
        // An embedded image's title is its media type.
        return (image.title, bytes);
    }
    ("text/plain; charset=utf-8".into(), content.into())
}

/// Take back an attachment that waits for the next message
#[utoipa::path(operation_id = "detach", params(("id" = ConversationId, Path), ("attachment" = AttachmentId, Path)), responses(
    (status = 204, description = "Removed"),
))]
#[delete("/api/conversations/{id}/attachments/{attachment}")]
pub async fn detach(
    handle: ConversationHandle,
    path: Path<(String, String)>,
) -> Result<HttpResponse, ApiError> {
    let (_, attachment_id) = path.into_inner();
    handle.ask(RemoveAttachment(attachment_id.parse().map_err(|_| no_such_attachment())?)).await?;
    Ok(HttpResponse::NoContent().finish())
}

fn no_such_attachment() -> ApiError {
    ApiError::not_found("there is no such attachment")
}
