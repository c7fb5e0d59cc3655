//! Socket set-up for the commands that serve or generate load.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::anyhow;
use url::Url;

/// Raises the limit on open files as far as the system allows. Each conversation in progress takes a socket
/// or two, and the usual soft limit is 1,024.
pub fn allow_many_sockets() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Binds `address`, and returns the URL at which this machine reaches it.
pub fn listen(address: &str) -> anyhow::Result<(TcpListener, Url)> {
    allow_many_sockets();
    let listener = crate::server::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use. Stop what is listening there, or choose another port with --listen")
        }
        _ => anyhow!("cannot listen on {address:?}: {error}. Give --listen a HOST:PORT of this machine"),
    })?;
    let mut local: SocketAddr = listener.local_addr()?;
    if local.ip().is_unspecified() {
        local.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, format!("http://{local}").parse()?))
}
