//! HTTP, SSE and the WebSocket: thin translations between the wire and the directory's commands.

mod access;
mod added;
mod attachments;
mod audit;
mod body;
mod branches;
mod conversations;
mod defaults;
mod error;
mod export;
mod front_door;
mod markdown;
mod members;
mod oidc;
mod openapi;
mod page;
pub mod pdf;
mod pending;
mod people;
mod providers;
mod render;
mod session;
mod sheet;
mod site;
mod socket;
mod sse;
mod status;
mod turns;
mod usage;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use actix_web::middleware::from_fn;
use actix_web::web::{self, Data};
use actix_web::{App, HttpRequest, HttpServer};
use socket2::{Domain, Socket, Type};
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa_actix_web::AppExt;

pub use added::AddedProviders;
pub use site::Site;

use crate::actors::{Directory, Refusal};
use error::ApiError;

/// Per worker. The limit on open files comes first.
const MOST_CONNECTIONS: usize = 1_000_000;
/// Longer than proxies and clients keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// What every handler can reach.
pub struct Server {
    pub directory: Arc<Directory>,
    pub site: Site,
    pub added: AddedProviders,
    /// Cancelled when the last turn has ended and connections should close.
    pub closing: CancellationToken,
}

/// Binds with room for a crowd that connects at once.
pub fn bind(address: &str) -> io::Result<TcpListener> {
    let mut addresses: Vec<SocketAddr> = address.trim().to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let address = *addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Connections inherit this. It frees those whose peer vanished, or stopped reading for good.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(Duration::from_secs(120)))?;
    socket.bind(&address.into())?;
    socket.listen(8192)?;
    Ok(socket.into())
}

/// Serves until `server.closing` is cancelled.
pub fn run(server: Server, listener: TcpListener, workers: usize) -> io::Result<actix_web::dev::Server> {
    let closing = server.closing.clone();
    let server = Data::new(server);
    let http = HttpServer::new(move || {
        let (app, document) = App::new()
            .into_utoipa_app()
            .openapi(openapi::Document::openapi())
            .service(turns::send)
            .service(turns::events)
            .service(turns::cancel)
            .service(turns::regenerate)
            .service(turns::continue_answer)
            .service(turns::preview)
            .service(conversations::create)
            .service(conversations::list)
            .service(conversations::read)
            .service(conversations::edit)
            .service(conversations::delete)
            .service(attachments::attach)
            .service(attachments::read)
            .service(attachments::detach)
            .service(branches::fork)
            .service(branches::create_thread)
            .service(branches::threads)
            .service(export::export)
            .service(pending::list)
            .service(pending::answer)
            .service(pending::grants)
            .service(pending::revoke)
            .service(pending::decisions)
            .service(providers::list)
            .service(providers::ping)
            .service(providers::set_default)
            .service(added::presets)
            .service(added::set)
            .service(added::remove)
            .service(session::open)
            .service(session::close)
            .service(people::me)
            .service(people::preferences)
            .service(people::prefer)
            .service(people::list)
            .service(people::add)
            .service(people::change)
            .service(people::remove)
            .service(people::tokens)
            .service(people::issue)
            .service(people::revoke)
            .service(members::list)
            .service(members::share)
            .service(members::unshare)
            .service(audit::read)
            .service(usage::report)
            .service(usage::budgets)
            .service(render::render)
            .service(front_door::complete)
            .service(front_door::models)
            .service(socket::connect)
            .service(status::health)
            .service(status::load)
            .service(status::metrics)
            .service(openapi::serve)
            .split_for_parts();
        app.configure(page::routes)
            .service(
                web::resource(session::INVITATION)
                    .get(session::invitation)
                    .post(session::accept)
                    .wrap(page::headers()),
            )
            .route(oidc::LOGIN, web::get().to(oidc::login))
            .route(oidc::CALLBACK, web::get().to(oidc::callback))
            .default_service(web::to(no_route))
            .app_data(server.clone())
            .app_data(Data::new(openapi::complete(document)))
            .app_data(
                web::QueryConfig::default()
                    .error_handler(|error, _| ApiError::invalid(error.to_string()).into()),
            )
            .wrap(from_fn(access::guard))
            .wrap(from_fn(front_door::reshape_errors))
            .wrap(from_fn(site::cross_origin))
    });
    Ok(http
        .workers(workers)
        .max_connections(MOST_CONNECTIONS)
        .keep_alive(KEEP_ALIVE)
        // Otherwise a client that leaves an idle stream goes unnoticed until a write fails.
        .h1_allow_half_closed(false)
        // Otherwise each stream keeps a buffer as large as its largest burst.
        .h1_write_buffer_size(4096)
        .shutdown_signal(closing.cancelled_owned())
        .shutdown_timeout(2)
        .listen(listener)?
        .run())
}

async fn no_route(request: HttpRequest) -> Result<&'static str, ApiError> {
    let message = format!("there is no route {} {}. See /api/openapi.json", request.method(), request.path());
    Err(ApiError::not_found(message))
}

/// For work that must not stop halfway because its caller has hung up.
async fn to_the_end<T: 'static>(
    work: impl Future<Output = Result<T, ApiError>> + 'static,
) -> Result<T, ApiError> {
    actix::spawn(work).await.map_err(|_| Refusal::Panicked)?
}
