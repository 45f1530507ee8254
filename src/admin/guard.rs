//! Who may use the admin port's two APIs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};

use super::Admin;
use super::inspector::Refusal;
use crate::secret::{Secret, is_same};

/// A sidecar connects from loopback on behalf of anyone, and leaves one of these.
const PROXY_MARKS: [&str; 7] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-client-cert",
    "x-real-ip",
    "l5d-client-id",
];

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Any other name could be one that a web page has pointed at this host.
fn names_loopback(headers: &HeaderMap) -> bool {
    let host = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

fn is_relayed(headers: &HeaderMap) -> bool {
    PROXY_MARKS.iter().any(|mark| headers.contains_key(*mark))
}

fn is_own_origin(headers: &HeaderMap) -> bool {
    text(headers, "origin").is_none_or(|origin| {
        origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host"))
    })
}

/// The commands' API may have no token, so it serves only programs on this host, and no web page there.
pub async fn local_only(
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    State(admin): State<Admin>,
    request: Request,
    next: Next,
) -> Response {
    let (peer, headers) = (peer.ip().to_canonical(), request.headers());
    // Istio's sidecar connects from another loopback address.
    let usual = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), admin.address.ip()];
    let is_local = peer.is_loopback() && usual.contains(&peer) && names_loopback(headers);
    if is_local && !is_relayed(headers) && !headers.contains_key(header::ORIGIN) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "the API answers only programs on this host\n").into_response()
    }
}

/// For the page and its API. The peer's address proves nothing: behind a sidecar or a port forward
/// every peer is on loopback. So only the address that the port listens on counts.
pub async fn inspector(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let settings = admin.inspector.settings.load_full();
    if let Some(reason) = settings.off_because {
        return (StatusCode::NOT_FOUND, format!("The inspector is off: {reason}.\n"))
            .into_response();
    }
    let (headers, has_token) = (request.headers(), settings.token.is_some());
    let is_foreign_host =
        admin.address.ip().to_canonical().is_loopback() && !names_loopback(headers);
    // Behind a proxy that rewrites the host, only the browser can tell.
    let is_vouched_for = has_token && text(headers, "sec-fetch-site") == Some("same-origin");
    let refusal = if is_foreign_host || !(is_own_origin(headers) || is_vouched_for) {
        "the inspector refuses a foreign Host or Origin"
    } else if is_relayed(headers) && !has_token {
        "behind a proxy the inspector needs `inspector.token`"
    } else {
        return next.run(request).await;
    };
    Refusal::new(StatusCode::FORBIDDEN, refusal).into_response()
}

/// For both APIs, since a plain proxy passes for a program on this host.
/// The page's own files hold nothing private, and ask for the token.
pub async fn token(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    // An image or a script on another site sends no `Origin`.
    if matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site")) {
        return Refusal::new(StatusCode::FORBIDDEN, "the API answers no other site")
            .into_response();
    }
    let given = text(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let is_given = |token: &Secret| is_same(token.expose().as_bytes(), given.as_bytes());
    let is_allowed = admin.inspector.settings.load().token.as_ref().is_none_or(is_given);
    if is_allowed {
        return next.run(request).await;
    }
    let message = "send `inspector.token` as `Authorization: Bearer <token>`";
    ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, message))
        .into_response()
}
