//! The OpenAPI document. The routes add themselves; this adds what they all share.

use actix_web::web::Data;
use actix_web::{HttpResponse, get};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::error::ErrorBody;
use super::socket::{SocketCommand, SocketReply};

// The base of the document, with the schemas that no route mentions.
#[derive(OpenApi)]
#[openapi(security(("token" = [])), components(schemas(ErrorBody, SocketCommand, SocketReply)))]
pub struct Document;

/// Adds the bearer token scheme, and the error response that every operation can give.
pub fn with_auth_and_errors(mut document: openapi::OpenApi) -> openapi::OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document.info.license = None;
    let error = ResponseBuilder::new()
        .description("An error, with its cause and what to do")
        .content("application/json", Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

/// Read this document
#[utoipa::path(operation_id = "openapi", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
#[get("/api/openapi.json")]
pub async fn serve(document: Data<openapi::OpenApi>) -> HttpResponse {
    HttpResponse::Ok().json(&**document)
}
