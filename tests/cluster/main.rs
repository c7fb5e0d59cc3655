//! Three nodes on real PostgreSQL and NATS, both with TLS and a password. See `tests/cluster/run`.

#[path = "../support/mod.rs"]
mod support;

mod failover;
mod faults_under_load;
mod routing;
mod rules;
mod security;
mod services;
mod store;
