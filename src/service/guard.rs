//! Who may ask: the holder of the token, or else this machine, and never another site's page.

use std::io;
use std::net::{IpAddr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};

use super::refusal::Refusal;
use crate::connectors::Secret;

#[derive(Clone, Copy)]
pub(super) enum Guard {
    /// Its digest, so that the time of a comparison says nothing of the token.
    Token([u8; 32]),
    Loopback,
}

impl Guard {
    pub fn new(address: SocketAddr, token: Option<Secret>) -> io::Result<Self> {
        let invalid = |cause| io::Error::new(io::ErrorKind::InvalidInput, cause);
        match token.as_ref().map(reveal) {
            Some(Ok(token)) => Ok(Self::Token(Sha256::digest(token).into())),
            Some(Err(cause)) => Err(invalid(format!("{address} needs its token: {cause}"))),
            None if address.ip().is_loopback() => Ok(Self::Loopback),
            None => Err(invalid(format!(
                "{address} is not loopback, so it needs a token"
            ))),
        }
    }

    fn admit(self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let forbidden = |cause: &str| Err(Refusal(StatusCode::FORBIDDEN, cause.into()));
        if let Self::Token(digest) = self {
            // A browser never adds this header by itself, so no other site can borrow it.
            let given = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
            let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            return match given.is_some_and(|(_, token)| Sha256::digest(token)[..] == digest) {
                true => Ok(()),
                false => Err(Refusal(
                    StatusCode::UNAUTHORIZED,
                    "the token is missing or wrong".into(),
                )),
            };
        }
        // A site whose name has been pointed at this machine still sends that name.
        let host = text(header::HOST).unwrap_or_default();
        if !names_this_machine(host) {
            return forbidden("without a token, the host must be localhost or a loopback address");
        }
        let is_own = |origin: &str| matches!(origin.split_once("://"), Some(("http" | "https", it)) if it == host);
        let site = text(header::HeaderName::from_static("sec-fetch-site"));
        if !text(header::ORIGIN).is_none_or(is_own)
            || !matches!(site, None | Some("same-origin" | "none"))
        {
            return forbidden("another site's page may not use this service");
        }
        Ok(())
    }
}

pub(super) async fn check(
    State(guard): State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    guard.admit(request.headers())?;
    Ok(next.run(request).await)
}

/// The token, if a header can carry it.
pub(super) fn reveal(token: &Secret) -> Result<String, String> {
    let token = token.reveal().map_err(|cause| cause.to_string())?;
    let fits = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    (fits.then_some(token)).ok_or("a token must be printable ASCII without spaces".into())
}

pub(super) fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        let is_loopback = name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        is_loopback || name.eq_ignore_ascii_case("localhost")
    })
}
