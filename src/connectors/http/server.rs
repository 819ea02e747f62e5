//! Takes POST requests, and answers each after its commit.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::StreamExt;
use gatherer_actors::{Data, Digest};
use percent_encoding::percent_decode_str;
use rustls::ServerConfig;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::awaited::{AwaitedSenders, LOOK_EVERY, Traffic};
use super::{Acceptor, CORRELATION_ID, ID, KEY, Share};
use crate::connectors::common::content::{self, Compression, ContentError};
use crate::connectors::common::credentials::HeaderFilter;
use crate::connectors::common::inbound::Taker;
use crate::connectors::common::incoming::DEFAULT_MAX_SIZE;
use crate::connectors::common::outgoing::id_behind;
use crate::connectors::common::{ConnectorError, Incoming, Readiness, Secret, Tls};
use crate::message::Json;

/// The requests under way may hold this much, or three of the largest if that is more.
const ROOM_BYTES: usize = 64 << 20;
/// What a request takes besides its body.
const REQUEST_BYTES: usize = 16 << 10;
const READ_LIMIT: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read for. A client that is cut off sees no status.
const LINGER: Duration = Duration::from_secs(2);
/// These describe only how the request travelled.
const LEFT_OUT: [&str; 5] = [
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "transfer-encoding",
];

/// An address that takes POST requests at `/`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpInput {
    /// A host and a port.
    pub address: String,
    /// If set, each request needs `Authorization: Bearer` with it.
    pub token: Option<Secret>,
    /// The most bytes in a request's body, decompressed too: 16 MiB by default, and 1 GiB at most.
    pub max_size: usize,
    /// With an identity it speaks TLS. With `ca` too, clients need a certificate from that authority.
    pub tls: Tls,
    /// Headers and parameters to keep, although their names mark a secret.
    pub keep_headers: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Server {
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    rules: Rules,
}

#[derive(Debug)]
struct Rules {
    /// Hashes are compared, so that the time that takes says nothing of the token.
    token_hash: Option<Secret>,
    max_size: usize,
    room: Semaphore,
    /// Whether a request has got 503, or has been taken, since that was last looked at.
    has_refused: AtomicBool,
    has_taken: AtomicBool,
}

impl HttpInput {
    /// Listens at `address`, such as `127.0.0.1:8080`.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            max_size: DEFAULT_MAX_SIZE,
            tls: Tls::default(),
            keep_headers: Vec::new(),
        }
    }

    pub(crate) fn bind(&self) -> Result<Server, ConnectorError> {
        let token = self.token.as_ref().map(Secret::reveal_line).transpose()?;
        let tls = self.tls.server_config()?;
        let max_size = self.max_size.min(1 << 30);
        let room = ROOM_BYTES.max(3 * (max_size + REQUEST_BYTES));
        let listener = TcpListener::bind(&self.address)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(|it| {
                ConnectorError::setting(format!("cannot listen at {}: {it}", self.address))
            })?;
        let rules = Rules {
            token_hash: token.map(|token| Digest::Sha256.hex(token).into()),
            max_size,
            room: Semaphore::new(room.min(Semaphore::MAX_PERMITS)),
            has_refused: false.into(),
            has_taken: false.into(),
        };
        Ok(Server {
            listener,
            tls,
            rules,
        })
    }
}

impl Server {
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.listener.local_addr().ok()
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub async fn run<In: Data, Out: Data>(
        self,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        let listener = tokio::net::TcpListener::from_std(self.listener);
        let acceptor = Acceptor {
            listener: listener.map_err(ConnectorError::setting)?,
            tls: self.tls,
            share: Share::Half,
        };
        let state = Arc::new((self.rules, taker));
        let routes = Router::new()
            .route("/", post(answer))
            .with_state(state.clone());
        readiness.set(true);
        tokio::select! {
            () = acceptor.serve(routes, stop) => Ok(()),
            never = report_progress(&state.0, &state.1) => match never {},
        }
    }
}

async fn report_progress<In: Data, Out: Data>(rules: &Rules, taker: &Taker<In, Out>) -> Infallible {
    let Some(progress) = &taker.progress else {
        return std::future::pending().await;
    };
    let chain = &taker.chain;
    let next_deadline = chain.next_deadline().await.ok().flatten();
    let has_overdue = next_deadline.is_some_and(|it| it <= chain.now());
    let mut senders = AwaitedSenders::new(chain.now(), has_overdue);
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        // It is the deadlines that make room in a full store, so they must not wait for that.
        let may_wait = !chain.is_store_full();
        let traffic = Traffic {
            has_refused: rules.has_refused.swap(false, Relaxed) && may_wait,
            has_taken: rules.has_taken.swap(false, Relaxed),
            is_backed_up: chain.is_full() && may_wait,
        };
        progress.read_up_to(senders.look(chain.now(), traffic));
    }
}

struct Denial(StatusCode, String);

impl Denial {
    fn full() -> Self {
        let cause = "too much is waiting to be committed or delivered";
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }
}

impl From<ContentError> for Denial {
    fn from(error: ContentError) -> Self {
        let status = match error {
            ContentError::UnknownCompression(_) | ContentError::UnknownCharset(_) => {
                StatusCode::UNSUPPORTED_MEDIA_TYPE
            }
            ContentError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            ContentError::Damaged(_) | ContentError::NotText(_) => StatusCode::BAD_REQUEST,
        };
        Self(status, format!("the request: {error}"))
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.0, advice, json(&[("error", Json::string(&self.1))])).into_response()
    }
}

fn json(members: &[(&str, Json)]) -> impl IntoResponse + use<> {
    let body = format!("{}\n", Json::object(members.iter().cloned()));
    ([(header::CONTENT_TYPE, "application/json")], body)
}

async fn answer<In: Data, Out: Data>(
    State(state): State<Arc<(Rules, Taker<In, Out>)>>,
    request: Request,
) -> Result<Response, Denial> {
    let (rules, taker) = &*state;
    let answer = take(rules, taker, request).await;
    match answer {
        Ok(_) => rules.has_taken.store(true, Relaxed),
        Err(Denial(StatusCode::SERVICE_UNAVAILABLE, _)) => rules.has_refused.store(true, Relaxed),
        Err(_) => {}
    }
    answer
}

async fn take<In: Data, Out: Data>(
    rules: &Rules,
    taker: &Taker<In, Out>,
    request: Request,
) -> Result<Response, Denial> {
    let (head, body) = request.into_parts();
    // A full store still takes what completes a group, which only the body can tell.
    let is_backed_up = taker.chain.is_full() && !taker.chain.is_store_full();
    let (mut payload, mut room) = rules.admit(&head.headers, body, is_backed_up).await?;
    if let Some(compression) = compression(&head.headers)? {
        payload = compression.undo(&payload, rules.max_size)?;
        room.merge(rules.take_room(payload.len()).ok_or_else(Denial::full)?);
    }
    let unreadable = |cause: String| match &*cause {
        Incoming::TOO_MANY_COPIES => Denial(StatusCode::PAYLOAD_TOO_LARGE, cause),
        _ => Denial(StatusCode::BAD_REQUEST, cause),
    };
    let incoming = incoming(&head, payload, &taker.filter)?;
    let items = (taker.read)(&incoming).map_err(unreadable)?;
    // No more than this, so that a request always fits when it is alone.
    let copies = incoming.copied_bytes(items.len()).min(rules.max_size);
    let _more_room = rules.take_room(copies).ok_or_else(Denial::full)?;
    drop(incoming);
    let count = items.len() as u64;
    let refused = taker.commit(items, None::<(_, &())>).await;
    let refused = refused.map_err(|it| Denial(StatusCode::SERVICE_UNAVAILABLE, it.to_string()))?;
    Ok(json(&[("accepted", count.into()), ("refused", refused.into())]).into_response())
}

fn compression(headers: &HeaderMap) -> Result<Option<Compression>, ContentError> {
    let name = headers
        .get(header::CONTENT_ENCODING)
        .map(|it| it.as_bytes());
    Compression::named(&String::from_utf8_lossy(name.unwrap_or_default()))
}

impl Rules {
    /// The body, and the room that it takes until it is answered.
    async fn admit(
        &self,
        headers: &HeaderMap,
        body: Body,
        is_full: bool,
    ) -> Result<(Vec<u8>, SemaphorePermit<'_>), Denial> {
        let mut chunks = pin!(body.into_data_stream());
        let read = async {
            self.check(headers)?;
            let mut room = self
                .take_room(REQUEST_BYTES)
                .filter(|_| !is_full)
                .ok_or_else(Denial::full)?;
            let mut payload = Vec::new();
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|it| Denial(StatusCode::BAD_REQUEST, it.to_string()))?;
                self.check_size(payload.len() + chunk.len())?;
                room.merge(self.take_room(chunk.len()).ok_or_else(Denial::full)?);
                payload.extend_from_slice(&chunk);
            }
            Ok((payload, room))
        };
        let slow = |_| {
            Denial(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {READ_LIMIT:?}"),
            )
        };
        let admitted = tokio::time::timeout(READ_LIMIT, read).await.map_err(slow)?;
        if admitted.is_err() && !headers.contains_key(header::EXPECT) {
            let rest = async { while let Some(Ok(_)) = chunks.next().await {} };
            let _ = tokio::time::timeout(LINGER, rest).await;
        }
        admitted
    }

    fn take_room(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.try_acquire_many(bytes.try_into().ok()?).ok()
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(wanted) = &self.token_hash {
            let given = text(header::AUTHORIZATION)
                .and_then(|value| value.split_once(' '))
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map(|(_, token)| Digest::Sha256.hex(token.trim_start()));
            if given.is_none() || given != wanted.reveal().ok() {
                let cause = "this input needs its token, as `Authorization: Bearer`";
                return Err(Denial(StatusCode::UNAUTHORIZED, cause.into()));
            }
        } else if headers.contains_key(header::ORIGIN) {
            // Any page that the operator visits could otherwise post to a loopback address.
            let cause = "a web page may post only to an input that has a token";
            return Err(Denial(StatusCode::FORBIDDEN, cause.into()));
        }
        compression(headers)?;
        let length = text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
        self.check_size(length.unwrap_or(0))
    }

    fn check_size(&self, bytes: usize) -> Result<(), Denial> {
        if bytes > self.max_size {
            let cause = format!("the body passes the limit of {} bytes", self.max_size);
            return Err(Denial(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        Ok(())
    }
}

fn incoming(head: &Parts, payload: Vec<u8>, filter: &HeaderFilter) -> Result<Incoming, Denial> {
    // Read with replacement characters, different keys would become one.
    let mut parameters = head.uri.query().unwrap_or_default().split('&');
    if let Some(parameter) = parameters.find(|it| percent_decode_str(it).decode_utf8().is_err()) {
        let name = parameter.split('=').next().unwrap_or_default();
        let cause = format!("the parameter `{name:.60}` is not percent-encoded UTF-8");
        return Err(Denial(StatusCode::BAD_REQUEST, cause));
    }
    let Query(mut named) = Query::<BTreeMap<String, String>>::try_from_uri(&head.uri)
        .map_err(|cause| Denial(StatusCode::BAD_REQUEST, cause.to_string()))?;
    // A proxy vouches for the headers that it sets, so a parameter never replaces one.
    for name in (head.headers.keys()).filter(|name| !LEFT_OUT.contains(&name.as_str())) {
        let values = head.headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|it| content::header_text(it.as_bytes()))
            .collect();
        named.insert(name.to_string(), values.join(", "));
    }
    let given = |name: &str| named.get(name).filter(|value| !value.is_empty()).cloned();
    let key = given(KEY);
    let correlation_id = given(CORRELATION_ID).or_else(|| given("x-correlation-id"));
    // A retry may come with a new token, and is a repeat all the same.
    let query = filter.query(head.uri.query().unwrap_or_default());
    let place = [&query, correlation_id.as_deref().unwrap_or_default()];
    let fingerprint = (key.as_ref()).map(|key| Incoming::fingerprint_of(key, &place, &payload));
    let kind = head.headers.get(header::CONTENT_TYPE);
    let charset = kind.and_then(|kind| content::charset_of(kind.to_str().ok()?));
    if let Some(charset) = charset {
        content::encoding_named(charset.as_bytes())?;
    }
    let headers = Json::object(named.iter().map(|(name, it)| (name, Json::string(it))));
    Ok(Incoming {
        fingerprint,
        id: key.map(|key| id_behind(key, given(ID))),
        correlation_id,
        is_request: true,
        charset: charset.map(Into::into),
        ..Incoming::new("the request".into(), payload, filter.apply(&headers))
    })
}
