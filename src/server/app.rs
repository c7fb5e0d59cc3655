//! Puts the routes and the middleware together.

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Data};
use actix_web::{App, HttpRequest};
use utoipa::OpenApi;
use utoipa_actix_web::AppExt;
use utoipa_actix_web::service_config::ServiceConfig;

use super::error::ApiError;
use super::sign_in::names::{CALLBACK_PATH, INVITATION_PATH, LOGIN_PATH, RECOVERY_PATH};
use super::sign_in::{cors, link, oidc, session};
use super::{Server, access, detach, openapi, page, routes, socket, unread};

/// Adds the routes under `/v1`. They are passed in, because the `gateway` module is built on this one.
pub type GatewayRoutes = fn(&mut ServiceConfig);

/// Builds the application for one worker. The middleware that is added last runs first.
pub fn app(
    server: Data<Server>,
    gateway_routes: GatewayRoutes,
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
        .configure(gateway_routes)
        .service(socket::connect)
        .service(openapi::serve)
        .split_for_parts();
    app.configure(page::routes)
        .service(
            web::resource([INVITATION_PATH, RECOVERY_PATH])
                .get(link::show)
                .post(link::accept)
                .wrap(page::headers()),
        )
        .service(web::resource(LOGIN_PATH).get(oidc::login).wrap(page::headers()))
        .service(web::resource(CALLBACK_PATH).get(oidc::callback).wrap(page::headers()))
        .default_service(web::to(no_route))
        .app_data(server)
        .app_data(Data::new(openapi::with_auth_and_errors(document)))
        .app_data(
            web::QueryConfig::default().error_handler(|error, _| ApiError::invalid(error.to_string()).into()),
        )
        // From the inside out: check the token, let a write outlive its connection, reshape `/v1` errors, add CORS
        // headers, and make sure that a connection with an unfinished request body gets closed.
        .wrap(from_fn(access::guard))
        .wrap(from_fn(detach::detach_writes))
        .wrap(from_fn(reshape_gateway_errors))
        .wrap(from_fn(cors::cross_origin))
        .wrap(from_fn(unread::keep_request_body))
}

/// Handles a request that matches no route.
async fn no_route(request: HttpRequest) -> Result<&'static str, ApiError> {
    let message = format!("there is no route {} {}. See /api/openapi.json", request.method(), request.path());
    Err(ApiError::not_found(message))
}

/// Gives errors under `/v1` the shape that OpenAI's clients read, including those of the middleware.
async fn reshape_gateway_errors(
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    let error = response.response().error().filter(|_| response.request().path().starts_with("/v1/"));
    Ok(match error.and_then(|error| error.as_error()).map(ApiError::in_openai_shape) {
        Some(body) => response.map_body(|_, _| BoxBody::new(body.to_string())),
        None => response,
    })
}
