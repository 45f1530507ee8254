//! Makes a server on loopback seem far away, by holding each of its replies back.

use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{block_on, runtime};

pub struct Distant {
    pub url: String,
    _relay: AbortOnDropHandle<()>,
}

impl Distant {
    pub fn new(url: &str, round_trip: Duration) -> Self {
        let mut url = url::Url::parse(url).unwrap();
        let (listener, port) =
            (block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), url.port().unwrap());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let relay = runtime().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, round_trip));
            }
        });
        Self { url: url.into(), _relay: AbortOnDropHandle::new(relay) }
    }
}

async fn relay(mut client: TcpStream, port: u16, round_trip: Duration) -> anyhow::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let (hold, mut held) = tokio::sync::mpsc::unbounded_channel();
    let read = async {
        let mut reply = Vec::with_capacity(4096);
        while replies.read_buf(&mut reply).await? > 0 {
            hold.send((Instant::now() + round_trip, reply.split_off(0)))?;
        }
        Ok(())
    };
    let write = async {
        while let Some((due_at, reply)) = held.recv().await {
            // On a thread, because tokio's timers would add up to a millisecond.
            let wait = move || std::thread::sleep(due_at.saturating_duration_since(Instant::now()));
            tokio::task::spawn_blocking(wait).await?;
            to_client.write_all(&reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut requests, &mut to_server) => Ok(copied.map(drop)?),
        result = read => result,
        result = write => result,
    }
}
