//! A small HTTP server that stands in for an identity provider or a collector.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{block_on, runtime};

pub struct StandIn {
    pub url: String,
    /// The path, headers and body of each request.
    pub requests: Arc<Mutex<Vec<(String, HeaderMap, String)>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl StandIn {
    pub fn start(
        answer: impl Fn(&HeaderMap) -> (StatusCode, String) + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let router =
            axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| {
                let answer = answer(&headers);
                seen.lock().push((uri.path().to_owned(), headers, body));
                async { answer }
            });
        let (url, _server) = serve_on_loopback(router);
        Self { url, requests, _server }
    }
}

/// Gives its URL, and what keeps it running.
pub fn serve_on_loopback(router: axum::Router) -> (String, AbortOnDropHandle<std::io::Result<()>>) {
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (url, AbortOnDropHandle::new(runtime().spawn(axum::serve(listener, router).into_future())))
}
