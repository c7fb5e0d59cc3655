//! HTTP, SSE and the WebSocket: thin translations between the wire and the directory's commands.

mod access;
mod body;
mod detach;
mod download;
mod error;
mod fair_queue;
mod front_door;
mod inbox;
mod intake;
mod listener;
mod markdown;
mod openapi;
mod overload;
mod page;
pub mod pdf;
mod routes;
mod sign_in;
mod socket;
mod sse;
mod unread;

use std::sync::Arc;

use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::middleware::from_fn;
use actix_web::web::{self, Data};
use actix_web::{App, HttpRequest};
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa_actix_web::AppExt;

pub use listener::{bind, run};
pub use sign_in::site::Site;

use crate::actors::Directory;
use crate::cluster::Cluster;
use crate::config::AddedProviders;
use error::ApiError;
use sign_in::{link, oidc, session, site};

/// What every handler can reach.
pub struct Server {
    pub directory: Arc<Directory>,
    pub cluster: Arc<Cluster>,
    pub site: Site,
    pub added: Arc<AddedProviders>,
    /// Cancelled when the last turn has ended and connections should close.
    pub closing: CancellationToken,
    queues: fair_queue::Queues,
    downloads: download::Allowances,
    inboxes: inbox::Inboxes,
}

impl Server {
    pub fn new(
        cluster: Arc<Cluster>,
        site: Site,
        added: Arc<AddedProviders>,
        closing: CancellationToken,
    ) -> Self {
        Self {
            directory: cluster.directory.clone(),
            cluster,
            site,
            added,
            closing,
            queues: Default::default(),
            downloads: Default::default(),
            inboxes: Default::default(),
        }
    }
}

fn app(
    server: Data<Server>,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    let (app, document) = App::new()
        .into_utoipa_app()
        .openapi(openapi::Document::openapi())
        .configure(routes::register)
        .service(session::open)
        .service(session::close)
        .service(front_door::complete)
        .service(front_door::models)
        .service(socket::connect)
        .service(openapi::serve)
        .split_for_parts();
    app.configure(page::routes)
        .service(
            web::resource([link::INVITATION, link::RECOVERY])
                .get(link::show)
                .post(link::accept)
                .wrap(page::headers()),
        )
        .service(web::resource(oidc::LOGIN).get(oidc::login).wrap(page::headers()))
        .service(web::resource(oidc::CALLBACK).get(oidc::callback).wrap(page::headers()))
        .default_service(web::to(no_route))
        .app_data(server)
        .app_data(Data::new(openapi::complete(document)))
        .app_data(
            web::QueryConfig::default().error_handler(|error, _| ApiError::invalid(error.to_string()).into()),
        )
        .wrap(from_fn(access::guard))
        .wrap(from_fn(detach::detach_writes))
        .wrap(from_fn(front_door::reshape_errors))
        .wrap(from_fn(site::cross_origin))
        .wrap(from_fn(unread::hold_body))
}

async fn no_route(request: HttpRequest) -> Result<&'static str, ApiError> {
    let message = format!("there is no route {} {}. See /api/openapi.json", request.method(), request.path());
    Err(ApiError::not_found(message))
}
