//! The gateway: OpenAI's chat completions API, in front of every provider. The caller sends the whole history and
//! the parameters with each request.
//!
//! A request takes one of three paths:
//!
//! - `passthrough`: a provider that speaks chat completions itself gets the request as it is.
//! - `translated`: any other LLM gets a translation. What cannot be translated is refused, in an error that names it.
//! - `agent`: the request becomes a conversation with the agent.
//!
//! Dropping a response cancels its call. Limits, usage, health and metrics are left to `providers`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `routes` | The two routes, and the choice of a path |
//! | `admission` | Checks the server's capacity and the caller's limits |
//! | `fields` | Reads single fields of the request's JSON |
//! | `request` | Translates the request, for `translated` and `agent` |
//! | `reply` | Writes their answers in OpenAI's shape |

mod admission;
mod agent;
mod fields;
mod passthrough;
mod reply;
mod request;
mod routes;
mod translated;

pub use routes::routes;
