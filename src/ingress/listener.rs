//! Accepts connections and speaks HTTP/1 on them, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Front;
use super::connections::Connection;

/// The most that a request's head may take, and so the most that a connection buffers.
const BUFFER_BYTES: usize = 32 << 10;

/// Closing with unread input resets the connection, and the sender may never see its answer.
const LINGER: Duration = Duration::from_secs(2);

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Where a program on this host reaches a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            [127, 0, 0, 1].into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// Returns once `stop` has come. Requests that are under way then are left to finish.
pub async fn serve(front: Arc<Front>, listener: TcpListener, stop: impl Future<Output = ()>) {
    tokio::select! {
        () = accept(&front, &listener) => {}
        () = front.connections.enforce_timeouts() => {}
        () = stop => {}
    }
    // The kernel has accepted these already, and closing the listener would reset them.
    while let Some(Ok((stream, peer))) =
        tokio::task::unconstrained(listener.accept()).now_or_never()
    {
        start(&front, stream, peer);
    }
    drop(listener);
    // A connection that has yet to send its request would be closed unanswered.
    sleep(Duration::from_millis(100)).await;
    front.connections.wind_down();
}

async fn accept(front: &Arc<Front>, listener: &TcpListener) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                while front.connections.is_full() && !front.connections.make_room() {
                    sleep(Duration::from_millis(5)).await;
                }
                start(front, stream, peer);
            }
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            // Most likely there is no file descriptor left.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                front.connections.make_room();
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

fn start(front: &Arc<Front>, stream: TcpStream, peer: SocketAddr) {
    let _ = stream.set_nodelay(true);
    let listing = front.connections.list(peer.ip());
    let (connection, tls, own_front) =
        (listing.connection.clone(), front.settings.load().tls.clone(), front.clone());
    let task = front.services.shutdown.tasks().spawn(async move {
        match tls {
            None => converse(&own_front, &listing.connection, stream).await,
            Some(tls) => {
                // Boxed, or every plain connection would carry TLS's buffers too.
                let secured = async {
                    if let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await {
                        converse(&own_front, &listing.connection, stream).await;
                    }
                };
                Box::pin(secured).await;
            }
        }
    });
    let _ = connection.task.set(task.abort_handle());
}

async fn converse(
    front: &Arc<Front>,
    connection: &Connection,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) {
    {
        let service =
            service_fn(|request| front.answer(connection, request).map(Ok::<_, Infallible>));
        let mut builder = http1::Builder::new();
        // Some clients close their sending side and still wait for the answer.
        builder.half_close(true).max_buf_size(BUFFER_BYTES).header_read_timeout(None);
        let mut http = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            biased;
            _ = &mut http => {}
            () = connection.wind_down.notified() => {
                http.as_mut().graceful_shutdown();
                let _ = http.await;
                return;
            }
        }
    }
    let linger = async {
        let _ = stream.shutdown().await;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}
