//! Renders Markdown for the clients that ask, on a thread pool of its own, so that it never delays the workers
//! that stream answers.

use std::panic::catch_unwind;
use std::sync::OnceLock;

use actix_web::http::header::ContentType;
use actix_web::web::{Data, Payload, ReqData};
use actix_web::{FromRequest, HttpRequest, HttpResponse, post};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use crate::actors::CommandError;
use crate::conversations::Principal;
use crate::model::UserId;
use crate::render::Rendering;
use crate::server::body::{BODY_LIMIT, Body};
use crate::server::error::{ApiError, ErrorKind};
use crate::server::{Server, body, download};

const MAX_TEXTS: usize = 200;
/// About how many times larger than its Markdown the HTML of highlighted code is.
const HTML_FACTOR: usize = 4;
/// The stack size of a rendering thread. It is enough for the most deeply nested formula, and takes memory only as
/// far as it is used.
const STACK_BYTES: usize = 64 << 20;

/// The rendering threads, which are started on first use.
static THREADS: OnceLock<Result<ThreadPool, ThreadPoolBuildError>> = OnceLock::new();

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Texts {
    #[schema(max_items = 200)]
    texts: Vec<String>,
    /// More will follow each text.
    #[serde(default)]
    growing: bool,
}

#[derive(Serialize, ToSchema)]
pub struct RenderingList {
    renderings: Vec<Rendering>,
}

/// Turn Markdown into sanitised HTML
#[utoipa::path(operation_id = "render", request_body = Texts, responses((status = 200, description = "One for each text", body = RenderingList)))]
#[post("/api/render")]
pub async fn render(
    server: Data<Server>,
    principal: ReqData<Principal>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let expected_bytes = body::declared_length(&request).unwrap_or(BODY_LIMIT).saturating_mul(HTML_FACTOR);
    let mut payload = payload.into_inner();
    let rendering = async {
        let Body(texts) = Body::from_request(&request, &mut payload).await?;
        render_all(&server, &principal.user, texts).await
    };
    if expected_bytes <= download::MAX_INLINE_BYTES {
        return Ok(HttpResponse::Ok().json(rendering.await?));
    }
    // Memory is reserved before the body is read, since the body stays in memory while it waits in the queue.
    let download = server.download(&principal);
    let permit = download.reserve(expected_bytes).await?;
    let renderings = rendering.await?;
    let json = download::encoded(move || download::json(&renderings)).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(download.body_of(permit, json)))
}

/// Renders each text as a job of the fair queue for rendering.
async fn render_all(
    server: &Server,
    user: &UserId,
    Texts { texts, growing }: Texts,
) -> Result<RenderingList, ApiError> {
    if texts.len() > MAX_TEXTS {
        return Err(ApiError::invalid(format!(
            "`texts` has more than {MAX_TEXTS} items. Send fewer at once"
        )));
    }
    let queue = &server.fairness.queues.rendering;
    let builder = ThreadPoolBuilder::new().num_threads(queue.capacity()).stack_size(STACK_BYTES);
    let threads = THREADS
        .get_or_init(|| builder.thread_name(|_| "render".into()).build())
        .as_ref()
        .map_err(|error| ApiError::new(ErrorKind::Unavailable, format!("cannot render: {error}")))?;
    let mut renderings = Vec::new();
    // One at a time, so that a long list does not go on after its caller has left.
    for text in texts {
        let job = async move {
            let (sender, rendered) = oneshot::channel();
            threads.spawn(move || {
                // A panic would otherwise end the process. It drops `sender`, which the caller sees as an error.
                // `growing` says that the text is the start of an answer which is still being written.
                if let Ok(rendering) = catch_unwind(|| crate::render::render(&text, growing)) {
                    let _ = sender.send(rendering);
                }
            });
            Ok(rendered.await.map_err(|_| CommandError::Panicked)?)
        };
        renderings.push(queue.run(user, job).await?);
    }
    Ok(RenderingList { renderings })
}
