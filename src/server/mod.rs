//! HTTP, server-sent events and the WebSocket. Routes only translate between the wire and the modules that do the work.
//!
//! | Module | Job |
//! | --- | --- |
//! | `listener` | Opens the port (`bind`), and hands connections to the workers (`run`) |
//! | `overload` | Replies 503 to a connection that there is no room for |
//! | `app` | Puts the routes and the middleware together |
//! | `state` | [`Server`], which holds all that a route can reach |
//! | `access` | Finds out who is calling, and checks their role |
//! | `sign_in` | Browser sign-in. [`Site`] has its settings: the origins and single sign-on |
//! | `routes` | The JSON API |
//! | `socket` | The WebSocket |
//! | `inbox` | Caches each person's open cards for their sockets |
//! | `sse` | Server-sent events |
//! | `page` | The web app's files |
//! | `openapi` | The OpenAPI document |
//! | `body` | Reads and checks a request's JSON |
//! | `upload` | Bounds the memory of large requests that are still arriving |
//! | `download` | Bounds the memory of large responses that are still unread |
//! | `unread` | Closes a connection whose request body was left unfinished |
//! | `detach` | Lets a write finish after its caller has hung up |
//! | `fair_queue` | Shares costly work fairly among people |
//! | `error` | Errors as clients get them |

pub mod access;
mod app;
pub mod body;
pub mod detach;
mod download;
pub mod error;
mod fair_queue;
mod inbox;
mod listener;
mod openapi;
mod overload;
mod page;
pub mod routes;
mod sign_in;
mod socket;
pub mod sse;
mod state;
mod unread;
mod upload;

pub use listener::{bind, run};
pub use sign_in::site::Site;
pub use state::Server;
