//! `greenroom check`: tests the settings and pings every provider, without starting a server.

use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::time::Instant;

use futures_util::future::join_all;

use super::{Sources, printable};
use crate::cluster::Bus;
use crate::config::{self, DataDir};
use crate::providers::{self, BuildError, Provider};

/// One line of the report: what works, or what does not.
type Finding = Result<String, String>;

/// Prints every finding. The exit code is a failure if any finding is an `Err`.
pub async fn run(sources: Sources) -> anyhow::Result<ExitCode> {
    let env = config::environment();
    let settings = sources.load(&env)?;
    // For each configured provider, the provider or the mistake in its settings.
    let built = providers::build_all(&settings, &env, &DataDir::new(settings.data_dir.clone()));
    let mut findings = join_all(built.into_iter().map(check_provider)).await;
    if let Err(error) = settings.listen.trim().to_socket_addrs() {
        findings.push(Err(format!("`listen` is {:?}: {error}. Set it to HOST:PORT", settings.listen)));
    }
    // The reasons why these settings are not secure enough for a node of a cluster.
    let insecurities = settings.cluster_insecurities(&env)?;
    findings.extend(insecurities.iter().map(|insecurity| Err(insecurity.to_string())));
    // For a node of a cluster, also check that the NATS servers which must demand credentials do so.
    if insecurities.is_empty()
        && let Some(nats) = settings.nats()?
        && let Err(error) = Bus::refuse_open_servers(&nats).await
    {
        findings.push(Err(error.to_string()));
    }
    for finding in &findings {
        match finding {
            Ok(line) => say!("ok    {}", printable(line)),
            Err(line) => say!("FAIL  {}", printable(line)),
        }
    }
    Ok(if findings.iter().all(Result::is_ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Pings a provider, or reports the mistake in its settings that kept it from being built.
async fn check_provider(built: Result<Provider, BuildError>) -> Finding {
    let provider = built.map_err(|error| error.to_string())?;
    let id = &provider.id;
    let began = Instant::now();
    let model = provider.ping_without_server().await.map_err(|error| format!("provider {id}: {error}"))?;
    let who = if provider.is_agent() { "the agent" } else { &model };
    Ok(format!("provider {id}: {who} answered in {} ms", began.elapsed().as_millis()))
}
