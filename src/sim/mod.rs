//! The simulator as a server, for `greenroom sim`: every network protocol on one address, with no API key.
//!
//! What an answer says is planned in `protocols::sim`. `llm` serves it as a model, in one of the
//! `dialects` (the LLM protocols' formats), and `agents` serves it as an agent.
//!
//! `json_response` makes a response from a status and a body. Hermes, Agent Bridge (`bridge`), OpenCode and
//! OpenSquilla (`squilla`) are agents, each with a protocol of its own. [`serve_acp`] serves the agent on stdin and
//! stdout instead, in the Agent Client Protocol.

mod agents;
mod dialects;
mod json_response;
mod llm;

use std::io;
use std::net::TcpListener;

use actix_web::web::{self, Data, JsonConfig, PayloadConfig};
use actix_web::{App, HttpServer};
use serde_json::{Value, json};

pub use agents::acp::serve as serve_acp;

use json_response::reply;

/// The most bytes in the body of a request.
const REQUEST_LIMIT: usize = 64 << 20;

/// Makes the server for `listener`. It serves once the returned future is polled.
pub fn run(listener: TcpListener) -> io::Result<actix_web::dev::Server> {
    let agent = Data::new(agents::Agent::default());
    let hermes_runs = Data::new(agents::hermes::Runs::default());
    let opencode_state = Data::new(agents::opencode::ServerState::default());
    let app = move || {
        App::new()
            .app_data(agent.clone())
            .app_data(hermes_runs.clone())
            .app_data(opencode_state.clone())
            .app_data(JsonConfig::default().limit(REQUEST_LIMIT).content_type_required(false))
            .app_data(PayloadConfig::new(REQUEST_LIMIT))
            .route("/health", web::get().to(health))
            .configure(llm::routes)
            .configure(agents::hermes::routes)
            .configure(agents::bridge::routes)
            .configure(agents::opencode::routes)
            .configure(agents::squilla::routes)
    };
    // Without half-closed connections, a client that hangs up ends its response at once.
    Ok(HttpServer::new(app).h1_allow_half_closed(false).shutdown_timeout(0).listen(listener)?.run())
}

/// One health check with the fields that each of the agent protocols looks for. greenroom does not read `proto`.
async fn health() -> web::Json<Value> {
    web::Json(json!({"status": "ok", "ok": true, "agent": "sim", "proto": 1}))
}
