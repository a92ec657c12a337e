//! Decides which requests are let in. Everybody on a shared machine can reach loopback, and so can
//! any web site that the user has open.
//!
//! The token is not a cookie, since a browser would send that to every other port of this machine.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::problem::Problem;

/// The host names that are accepted. Any port is accepted, since a tunnel may have another at its
/// near end.
const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// The headers that are added to every response that does not have them. Inline style is allowed
/// for the browser's own style around an image.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The random secret that every request must carry.
#[derive(Debug, Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes)).into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether `offered` is the token. It compares hashes, so that the time it takes says
    /// nothing of the token.
    fn matches(&self, offered: &str) -> bool {
        Sha256::digest(offered) == Sha256::digest(self.as_str())
    }
}

/// Passes a request on if its host, origin and token are right, and adds the security headers to
/// the response.
pub async fn admit(State(token): State<Token>, request: Request, next: Next) -> Response {
    let mut response = match check(&token, &request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn check(token: &Token, request: &Request) -> Result<(), Problem> {
    let header_text =
        |name: HeaderName| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    let help = "open the address that `labq web` printed";
    let Some(host) = header_text(header::HOST).filter(|host| is_loopback(host)) else {
        return Err(Problem::new(StatusCode::FORBIDDEN, "this is not that host", help));
    };
    if header_text(header::ORIGIN)
        .is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
    {
        return Err(Problem::new(StatusCode::FORBIDDEN, "another site may not ask", help));
    }
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    let offered = header_text(header::AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "))
        .or_else(|| pairs.find_map(|pair| pair.strip_prefix("token=")));
    if offered.is_some_and(|offered| token.matches(offered)) {
        return Ok(());
    }
    Err(Problem::new(StatusCode::UNAUTHORIZED, "the token is missing, or not this server's", help))
}

fn is_loopback(host: &str) -> bool {
    let is_port =
        |rest: &str| rest.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok());
    let mut rests = LOOPBACK_NAMES.iter().filter_map(|name| host.strip_prefix(name));
    rests.any(|rest| rest.is_empty() || is_port(rest))
}
