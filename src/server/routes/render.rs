//! Renders Markdown for the clients that ask, on threads that no token passes through.

use std::panic::catch_unwind;
use std::sync::OnceLock;

use actix_web::post;
use actix_web::web::{Data, Json, ReqData};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use crate::actors::Refusal;
use crate::server::Server;
use crate::server::access::Caller;
use crate::server::body::Body;
use crate::server::error::{ApiError, ErrorKind};
use crate::server::markdown::{self, Rendering};

const MOST_TEXTS: usize = 200;
/// Enough for the deepest formula. Only what is touched takes memory.
const STACK: usize = 64 << 20;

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
    caller: ReqData<Caller>,
    Body(Texts { texts, growing }): Body<Texts>,
) -> Result<Json<RenderingList>, ApiError> {
    if texts.len() > MOST_TEXTS {
        return Err(ApiError::invalid(format!(
            "`texts` has more than {MOST_TEXTS} items. Send fewer at once"
        )));
    }
    let queue = &server.queues.rendering;
    let builder = ThreadPoolBuilder::new().num_threads(queue.capacity()).stack_size(STACK);
    let threads = THREADS
        .get_or_init(|| builder.thread_name(|_| "render".into()).build())
        .as_ref()
        .map_err(|error| ApiError::new(ErrorKind::Unavailable, format!("cannot render: {error}")))?;
    let mut renderings = Vec::new();
    // One at a time, so that a long list does not go on after its caller has left.
    for text in texts {
        let job = async move {
            let (done, rendered) = oneshot::channel();
            threads.spawn(move || drop(done.send(catch_unwind(|| markdown::render(&text, growing)).ok())));
            Ok(rendered.await.ok().flatten().ok_or(Refusal::Panicked)?)
        };
        renderings.push(queue.run(&caller.user, job).await?);
    }
    Ok(Json(RenderingList { renderings }))
}
