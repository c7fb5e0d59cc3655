//! Renders Markdown for the clients that ask, on threads that no token passes through.

use std::panic::catch_unwind;
use std::sync::LazyLock;

use actix_web::post;
use actix_web::web::Json;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use crate::actors::Refusal;
use crate::server::body::Body;
use crate::server::error::{ApiError, ErrorKind};
use crate::server::markdown::{self, Rendering};

const MOST_TEXTS: usize = 200;
/// Enough for the deepest formula. Only what is touched takes memory.
const STACK: usize = 64 << 20;

static THREADS: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
    LazyLock::new(|| ThreadPoolBuilder::new().thread_name(|_| "render".into()).stack_size(STACK).build());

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
pub async fn render(Body(Texts { texts, growing }): Body<Texts>) -> Result<Json<RenderingList>, ApiError> {
    if texts.len() > MOST_TEXTS {
        return Err(ApiError::invalid(format!(
            "`texts` has more than {MOST_TEXTS} items. Send fewer at once"
        )));
    }
    let threads = THREADS
        .as_ref()
        .map_err(|error| ApiError::new(ErrorKind::Unavailable, format!("cannot render: {error}")))?;
    let mut renderings = Vec::new();
    // One at a time, so that a long list neither holds others up nor goes on after its caller has left.
    for text in texts {
        let (done, rendered) = oneshot::channel();
        threads.spawn_fifo(move || drop(done.send(catch_unwind(|| markdown::render(&text, growing)).ok())));
        renderings.push(rendered.await.ok().flatten().ok_or(Refusal::Panicked)?);
    }
    Ok(Json(RenderingList { renderings }))
}
