//! Accepts connections and deals them out to the stages.
//!
//! A stage serves HTTP beside its conversations, so that a token seldom changes threads. actix-web's
//! own server would put HTTP on threads apart.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, map_config};
use actix_web::dev::AppConfig;
use actix_web::web::Data;
use socket2::{Domain, Socket, Type};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::Server;
use super::app::{GatewayRoutes, app};
use crate::activity::CapacityPermit;

/// Longer than proxies and clients keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_REPLIES: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

type Arrival = (TcpStream, CapacityPermit);

/// Binds with room for a crowd that connects at once.
pub fn bind(address: &str) -> io::Result<TcpListener> {
    let mut addresses: Vec<SocketAddr> = address.trim().to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let address = *addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Connections inherit these. The second frees those whose peer vanished, or stopped reading for good.
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(Duration::from_secs(120)))?;
    socket.bind(&address.into())?;
    socket.listen(8192)?;
    Ok(socket.into())
}

/// Serves until `server.closing` is cancelled.
pub async fn run(server: Server, listener: TcpListener, gateway_routes: GatewayRoutes) -> io::Result<()> {
    let (server, address, connections) = (Data::new(server), listener.local_addr()?, TaskTracker::new());
    listener.set_nonblocking(true)?;
    let mut workers = Vec::new();
    for arbiter in server.directory.arbiters() {
        let ((sender, arrivals), server, connections) =
            (mpsc::unbounded_channel(), server.clone(), connections.clone());
        arbiter.spawn_fn(move || {
            drop(actix::spawn(serve(server, gateway_routes, address, arrivals, connections)))
        });
        workers.push(sender);
    }
    let (done, accepted) = tokio::sync::oneshot::channel();
    let accepting =
        server.closing.clone().run_until_cancelled_owned(accept(server.clone(), listener, workers));
    if let Some(first) = server.directory.arbiters().next() {
        first.spawn(async { drop(done.send(accepting.await)) });
    }
    accepted.await.map_err(io::Error::other)?.transpose()?;
    connections.close();
    let _ = timeout(LAST_REPLIES, connections.wait()).await;
    Ok(())
}

async fn accept(
    server: Data<Server>,
    listener: TcpListener,
    workers: Vec<mpsc::UnboundedSender<Arrival>>,
) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    for worker in workers.iter().cycle() {
        match listener.accept().await {
            Ok((stream, _)) => match server.activity.capacity.connection() {
                Some(berth) => drop(stream.into_std().map(|stream| worker.send((stream, berth)))),
                None => super::overload::turn_away(stream).await,
            },
            Err(error) => {
                tracing::debug!(%error, "a connection could not be accepted");
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
    Ok(())
}

async fn serve(
    server: Data<Server>,
    gateway_routes: GatewayRoutes,
    address: SocketAddr,
    mut arrivals: mpsc::UnboundedReceiver<Arrival>,
    connections: TaskTracker,
) {
    let closing = server.closing.clone();
    let app = app(server, gateway_routes).into_factory().map_err(|error| error.error_response());
    let http = HttpService::build()
        .keep_alive(KEEP_ALIVE)
        .client_request_timeout(HEAD_TIMEOUT)
        .client_disconnect_timeout(Duration::from_secs(1))
        // Otherwise a client that leaves an idle stream goes unnoticed until a write fails.
        .h1_allow_half_closed(false)
        // Otherwise each stream keeps a buffer as large as its largest burst.
        .h1_write_buffer_size(4096)
        .graceful_shutdown_signal(move || closing.clone().cancelled_owned())
        .h1(map_config(app, move |()| AppConfig::new(address)))
        .tcp();
    let http = http.new_service(()).await.expect("no route has anything to set up");
    while let Some((stream, berth)) = arrivals.recv().await {
        let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { continue };
        let serving = http.call(stream);
        connections.spawn_local(futures_util::FutureExt::map(serving, move |_| drop(berth)));
    }
}
