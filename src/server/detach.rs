//! Keeps a write from stopping halfway because its caller has hung up.
//!
//! actix-web drops a handler when its connection closes. So a request that can change anything runs as a task
//! of its own, and the connection only waits for that task.

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;

use super::error::ApiError;
use crate::actors::CommandError;

/// The path prefixes whose work should stop when the client hangs up. The gateway's provider calls and the rendering
/// of Markdown store nothing that needs finishing.
const CANCELLABLE_PREFIXES: [&str; 2] = ["/v1/", "/api/render"];

/// Middleware that runs each request that can write through [`to_the_end`].
pub async fn detach_writes(
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if request.method().is_safe() || CANCELLABLE_PREFIXES.iter().any(|path| request.path().starts_with(path))
    {
        return next.call(request).await;
    }
    to_the_end(async move { Ok(next.call(request).await) }).await?
}

/// Runs `work` as a task of its own, so that it goes on if this future is dropped.
pub async fn to_the_end<T: 'static>(
    work: impl Future<Output = Result<T, ApiError>> + 'static,
) -> Result<T, ApiError> {
    // Waiting for the task fails if it panicked, which becomes a 500.
    actix::spawn(work).await.map_err(|_| CommandError::Panicked)?
}
