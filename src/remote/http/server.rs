//! Takes POST requests, and answers each after its commit.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use futures_util::StreamExt;
use gatherer_actors::{Data, Digest};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use super::{CORRELATION_ID, ID};
use crate::message::Json;
use crate::remote::input::Taker;
use crate::remote::{ConnectorError, Incoming, Readiness, Secret};

/// The requests under way may hold this much, or two of the largest if that is more.
const ROOM_BYTES: usize = 64 << 20;
/// What a request takes besides its body.
const REQUEST_BYTES: usize = 16 << 10;
const READ_LIMIT: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read for. A client that is cut off sees no status.
const LINGER: Duration = Duration::from_secs(2);
/// Credentials, which would end up in records, and what describes only the connection.
const LEFT_OUT: [&str; 8] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "connection",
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
    /// The most bytes in a request's body: 16 MiB by default, and 1 GiB at most.
    pub max_size: usize,
}

#[derive(Debug)]
pub(in crate::remote) struct Server {
    listener: TcpListener,
    rules: Rules,
}

#[derive(Debug)]
struct Rules {
    /// Hashes are compared, so that the time that takes says nothing of the token.
    token_hash: Option<Secret>,
    max_size: usize,
    room: Semaphore,
}

impl HttpInput {
    /// Listens at `address`, such as `127.0.0.1:8080`.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            max_size: 16 << 20,
        }
    }

    pub(in crate::remote) fn bind(&self) -> Result<Server, ConnectorError> {
        let token = self.token.as_ref().map(Secret::reveal_line).transpose()?;
        let max_size = self.max_size.min(1 << 30);
        let room = ROOM_BYTES.max(2 * (max_size + REQUEST_BYTES));
        let listener = TcpListener::bind(&self.address)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(|it| {
                ConnectorError::setting(format!("cannot listen at {}: {it}", self.address))
            })?;
        let rules = Rules {
            token_hash: token.map(|token| Digest::Sha256.hex(token).into()),
            max_size,
            room: Semaphore::new(room.min(Semaphore::MAX_PERMITS)),
        };
        Ok(Server { listener, rules })
    }
}

impl Server {
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.listener.local_addr().ok()
    }

    pub async fn run<In: Data, Out: Data>(
        self,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        let listener = tokio::net::TcpListener::from_std(self.listener);
        let listener = listener.map_err(ConnectorError::setting)?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let state = Closing(Arc::new((self.rules, taker)));
        let routes = Router::new()
            .route("/", post(answer))
            .with_state(state.0.clone());
        let (stopper, stopped) = oneshot::channel::<()>();
        let serving = axum::serve(listener, routes).with_graceful_shutdown(async {
            let _ = stopped.await;
        });
        let stopping = async {
            readiness.set(true);
            stop.await;
            drop(stopper);
        };
        let ((), served) = tokio::join!(stopping, serving.into_future());
        served.map_err(ConnectorError::setting)
    }
}

/// Connections outlive a server that is dropped, and must commit nothing after it.
struct Closing<T>(Arc<(Rules, T)>);

impl<T> Drop for Closing<T> {
    fn drop(&mut self) {
        self.0.0.room.close();
    }
}

struct Denial(StatusCode, String);

impl Denial {
    fn full() -> Self {
        let cause = "too much is waiting to be committed or delivered";
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.0, advice, json("error", Json::string(&self.1))).into_response()
    }
}

fn json(name: &str, value: Json) -> impl IntoResponse + use<> {
    let body = format!("{}\n", Json::object([(name, value)]));
    ([(header::CONTENT_TYPE, "application/json")], body)
}

async fn answer<In: Data, Out: Data>(
    State(state): State<Arc<(Rules, Taker<In, Out>)>>,
    request: Request,
) -> Result<Response, Denial> {
    let (rules, taker) = &*state;
    let (head, body) = request.into_parts();
    let (payload, _room) = rules
        .admit(&head.headers, body, taker.chain.is_full())
        .await?;
    let unreadable = |cause: String| match &*cause {
        Incoming::TOO_MANY_COPIES => Denial(StatusCode::PAYLOAD_TOO_LARGE, cause),
        _ => Denial(StatusCode::BAD_REQUEST, cause),
    };
    let incoming = incoming(&head, payload)?;
    let items = (taker.read)(&incoming).map_err(unreadable)?;
    // No more than this, so that a request always fits when it is alone.
    let copies = incoming.copied_bytes(items.len()).min(rules.max_size);
    let _more_room = rules.take_room(copies).ok_or_else(Denial::full)?;
    drop(incoming);
    let count = items.len() as u64;
    if rules.room.is_closed() {
        return Err(Denial::full());
    }
    let committed = taker.commit(items).await;
    committed.map_err(|cause| Denial(StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))?;
    Ok(json("accepted", count.into()).into_response())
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
        if text(header::CONTENT_ENCODING).is_some_and(|it| !it.eq_ignore_ascii_case("identity")) {
            let cause = "send the body without a `Content-Encoding`";
            return Err(Denial(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause.into()));
        }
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

fn incoming(head: &Parts, payload: Vec<u8>) -> Result<Incoming, Denial> {
    let Query(mut named) = Query::<BTreeMap<String, String>>::try_from_uri(&head.uri)
        .map_err(|cause| Denial(StatusCode::BAD_REQUEST, cause.to_string()))?;
    // A proxy vouches for the headers that it sets, so a parameter never replaces one.
    for name in (head.headers.keys()).filter(|name| !LEFT_OUT.contains(&name.as_str())) {
        let values = head.headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|it| String::from_utf8_lossy(it.as_bytes()))
            .collect();
        named.insert(name.to_string(), values.join(", "));
    }
    let given = |name: &str| named.get(name).filter(|value| !value.is_empty()).cloned();
    let id = given(ID);
    let correlation_id = given(CORRELATION_ID).or_else(|| given("x-correlation-id"));
    let place = [head.uri.query(), correlation_id.as_deref()].map(Option::unwrap_or_default);
    Ok(Incoming {
        origin: "the request".into(),
        fingerprint: (id.as_ref()).map(|id| Incoming::fingerprint_of(id, &place, &payload)),
        id,
        correlation_id,
        headers: Json::object(
            named
                .iter()
                .map(|(name, value)| (name, Json::string(value))),
        ),
        payload,
        is_redelivery: false,
        is_request: true,
    })
}
