//! Opens a socket to one server: TCP, the proxy that the environment names, and TLS.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderValue};
use http::uri::{Scheme, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;
use tower_service::Service;
use url::{Host, Origin, Url};

use super::error::{BoxError, Error};

pub const USER_AGENT: &str = concat!("greenroom/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The quiet time before a TCP keep-alive probe, and between probes. They keep a NAT router from forgetting a
/// quiet connection, and close the connection if it has been forgotten.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// How many probes may go unanswered before the connection is closed.
const KEEPALIVE_PROBES: u32 = 3;

/// A byte stream to the server, with or without TLS and a proxy.
pub trait Socket: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Socket for T {}

/// What is needed to open sockets to one server.
pub struct Connector {
    origin: Origin,
    server: Uri,
    /// The proxy that the environment names for this server, if any.
    proxy: Option<Intercept>,
    tls: Arc<ClientConfig>,
}

impl Connector {
    /// A connector for the scheme, host and port of `url`. The proxy variables are read now.
    pub fn new(url: &Url) -> Result<Self, Error> {
        let origin = url.origin();
        let server: Uri = origin.ascii_serialization().parse().map_err(Error::unsent)?;
        let proxy = if is_loopback(url) { None } else { Matcher::from_env().intercept(&server) };
        let tls = if is_https(&server) || proxy.as_ref().is_some_and(|proxy| is_https(proxy.uri())) {
            system_tls()?
        } else {
            // Plain HTTP must work on a machine without root certificates.
            tls_builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth()
        };
        Ok(Self { origin, server, proxy, tls: Arc::new(tls) })
    }

    /// Whether `url` is on this connector's server.
    pub fn serves(&self, url: &Url) -> bool {
        url.origin() == self.origin
    }

    /// Whether HTTP/2 is possible. It is only ever agreed during a TLS handshake.
    pub fn may_use_http2(&self) -> bool {
        is_https(&self.server)
    }

    /// The proxy that reads and forwards each request. For HTTPS there is none: a proxy only opens a tunnel.
    pub fn forward_proxy(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| !is_https(&self.server))
    }

    pub async fn connect(&self) -> Result<Box<dyn Socket>, BoxError> {
        let server = self.server.clone();
        let Some(proxy) = &self.proxy else {
            return Ok(Box::new(self.offering_http2(tcp()).call(server).await?));
        };
        let mut to_proxy = HttpsConnector::from((tcp(), self.tls.clone()));
        if self.forward_proxy().is_some() {
            return Ok(Box::new(to_proxy.call(proxy.uri().clone()).await?));
        }
        let mut headers = HeaderMap::from_iter([(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))]);
        if let Some(credentials) = proxy.basic_auth() {
            headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        let tunnel = Tunnel::new(proxy.uri().clone(), to_proxy).with_headers(headers);
        Ok(Box::new(self.offering_http2(tunnel).call(server).await?))
    }

    /// Adds TLS to `transport` for an HTTPS server, offering both HTTP/2 and HTTP/1.1.
    fn offering_http2<T>(&self, transport: T) -> HttpsConnector<T> {
        let mut tls = ClientConfig::clone(&self.tls);
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        HttpsConnector::from((transport, tls))
    }
}

/// Whether `url` is on this machine, in which case no proxy is used.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    // Accept `https` addresses too. TLS is added on top of this connector.
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // hyper divides this time among a host's addresses, so one that does not answer leaves time for the next.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    // Also close the connection if data that was sent stays unacknowledged for this long.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE));
    tcp
}

fn tls_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(Error::unsent)
}

/// Trusts the system's root certificates, or those of `SSL_CERT_FILE`. Reading them is slow, so it is done once.
fn system_tls() -> Result<ClientConfig, Error> {
    static LOADED: OnceLock<ClientConfig> = OnceLock::new();
    if let Some(config) = LOADED.get() {
        return Ok(config.clone());
    }
    let config = tls_builder()?.with_platform_verifier().map_err(Error::unsent)?.with_no_client_auth();
    Ok(LOADED.get_or_init(|| config).clone())
}
