use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::time::Instant;

use futures_util::future::join_all;

use super::{Sources, printable};
use crate::cluster::Bus;
use crate::config;
use crate::config::{DataDir, ProviderFault};
use crate::providers::Provider;

pub async fn run(sources: Sources) -> anyhow::Result<ExitCode> {
    let env = config::environment();
    let settings = sources.load(&env)?;
    let mut findings =
        join_all(settings.providers(&env, &DataDir::new(settings.data_dir.clone())).into_iter().map(examine))
            .await;
    if let Err(error) = settings.listen.trim().to_socket_addrs() {
        findings.push(Err(format!("`listen` is {:?}: {error}. Set it to HOST:PORT", settings.listen)));
    }
    let insecurities = settings.cluster_insecurities(&env)?;
    findings.extend(insecurities.iter().map(|insecurity| Err(insecurity.to_string())));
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

async fn examine(provider: Result<Provider, ProviderFault>) -> Result<String, String> {
    let provider = provider.map_err(|fault| fault.to_string())?;
    let began = Instant::now();
    let model = provider.ping().await.map_err(|failure| format!("provider {}: {failure}", provider.id))?;
    Ok(format!("provider {}: {model} answered in {} ms", provider.id, began.elapsed().as_millis()))
}
