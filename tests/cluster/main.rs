//! Three nodes on real PostgreSQL and NATS, both with TLS and a password. See `tests/cluster/run`.

#[path = "../support/mod.rs"]
mod support;

mod failover;
mod ordeal;
mod routing;
mod rules;
mod services;
mod store;
