//! Accepts connections, and hands them to the workers round-robin.
//!
//! A worker serves HTTP beside its conversations, so that an answer's text seldom has to change threads.
//! actix-web's own server would run HTTP on separate threads.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, ServiceFactory, ServiceFactoryExt, map_config};
use actix_web::dev::AppConfig;
use actix_web::web::Data;
use futures_util::FutureExt;
use socket2::{Domain, Socket, Type};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::app::{GatewayRoutes, app};
use super::overload;
use super::state::Server;
use crate::activity::CapacityPermit;

/// Longer than proxies and clients keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// How long a new connection has to send the head of its request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// At shutdown, how long open connections get to finish their responses.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a peer may leave sent data unacknowledged before the kernel closes its connection.
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a client gets to complete the shutdown of its connection.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const WRITE_BUFFER_BYTES: usize = 4096;
/// The wait after a failed `accept`, so that a lasting error does not cause a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// The length of the kernel's queue of connections to accept. It holds thousands of clients that connect at once.
const BACKLOG: i32 = 8192;

/// A connection on its way to a worker.
struct Accepted {
    stream: TcpStream,
    /// Held until the connection closes.
    permit: CapacityPermit,
}

/// Listens on `address`. If a host name has several addresses, an IPv4 one is preferred.
pub fn bind(address: &str) -> io::Result<TcpListener> {
    let address = address
        .trim()
        .to_socket_addrs()?
        // `false` sorts first, so this picks an IPv4 address if there is one.
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted connections inherit the next two options.
    socket.set_tcp_nodelay(true)?;
    // This closes a connection whose peer has vanished, or has stopped reading for good.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Serves HTTP on the worker threads, until `server.closing` is cancelled.
pub async fn run(server: Server, listener: TcpListener, gateway_routes: GatewayRoutes) -> io::Result<()> {
    // An arbiter is actix's handle to a thread. There is one for each worker.
    let arbiters = server.cluster.workers();
    let server = Data::new(server);
    let address = listener.local_addr()?;
    let connections = TaskTracker::new();
    listener.set_nonblocking(true)?;

    let mut workers = Vec::new();
    for arbiter in &arbiters {
        let (sender, accepted) = mpsc::unbounded_channel();
        let server = server.clone();
        let connections = connections.clone();
        arbiter.spawn_fn(move || {
            actix::spawn(serve(server, gateway_routes, address, accepted, connections));
        });
        workers.push(sender);
    }

    // Accepting runs on the first worker, so that with a single worker a connection never changes threads.
    let (report_result, result) = oneshot::channel();
    let accepting =
        server.closing.clone().run_until_cancelled_owned(accept(server.clone(), listener, workers));
    if let Some(first) = arbiters.first() {
        first.spawn(async {
            let _ = report_result.send(accepting.await);
        });
    }
    // The result is `None` if accepting was cancelled for shutdown.
    if let Some(Err(error)) = result.await.map_err(io::Error::other)? {
        return Err(error);
    }
    connections.close();
    let _ = timeout(CLOSE_TIMEOUT, connections.wait()).await;
    Ok(())
}

/// Accepts connections for ever. Each goes to the next worker, or gets a 503 if the process has no room for it.
async fn accept(
    server: Data<Server>,
    listener: TcpListener,
    workers: Vec<mpsc::UnboundedSender<Accepted>>,
) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    for worker in workers.iter().cycle() {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::debug!(%error, "a connection could not be accepted");
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let Some(permit) = server.activity.capacity.connection() else {
            overload::reject(stream).await;
            continue;
        };
        // The stream leaves this thread's runtime, and is registered with the worker's.
        if let Ok(stream) = stream.into_std() {
            let _ = worker.send(Accepted { stream, permit });
        }
    }
    Ok(())
}

/// Runs on each worker, and serves the connections that it is handed.
async fn serve(
    server: Data<Server>,
    gateway_routes: GatewayRoutes,
    address: SocketAddr,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
    connections: TaskTracker,
) {
    let closing = server.closing.clone();
    let app = app(server, gateway_routes).into_factory().map_err(|error| error.error_response());
    let http = HttpService::build()
        .keep_alive(KEEP_ALIVE)
        .client_request_timeout(HEAD_TIMEOUT)
        .client_disconnect_timeout(DISCONNECT_TIMEOUT)
        // Otherwise a client that leaves an idle stream goes unnoticed until a write fails.
        .h1_allow_half_closed(false)
        // Otherwise each stream keeps a buffer as large as its largest burst.
        .h1_write_buffer_size(WRITE_BUFFER_BYTES)
        .graceful_shutdown_signal(move || closing.clone().cancelled_owned())
        .h1(map_config(app, move |()| AppConfig::new(address)))
        .tcp();
    let http = http.new_service(()).await.expect("no route has anything to set up");
    while let Some(Accepted { stream, permit }) = accepted.recv().await {
        let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { continue };
        let serving = http.call(stream);
        connections.spawn_local(serving.map(move |_| drop(permit)));
    }
}
