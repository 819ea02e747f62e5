//! Sends requests to one endpoint, and to nowhere else.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, Url};
use tokio::time::{Instant, sleep_until};

use super::reply::{Reply, ReplyError};
use super::{CORRELATION_ID, ID, KEY};
use crate::connectors::common::error::with_causes;
use crate::connectors::common::outbound::DEFAULT_TIMEOUT;
use crate::connectors::common::outgoing::short_id;
use crate::connectors::common::patience::Blame;
use crate::connectors::common::template::{escape, fill_all, reveal_all};
use crate::connectors::common::{ConnectorError, Outgoing, Secret, Template, Tls};
use crate::message::Json;

/// A shorter piece of a URL or a header is taken for an ordinary word, and not for a secret.
const SHORTEST_SECRET: usize = 8;
/// An output reads this much of an answer, so that the connection can be used again.
const IGNORED_BYTES: usize = 64 << 10;

/// Where to send requests. A message can never change the host, and no redirect is followed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpEndpoint {
    /// An `http://` or `https://` URL.
    pub url: Secret,
    /// POST by default.
    pub method: Method,
    /// Added to the URL's path.
    pub path: Option<Template>,
    /// Added to the URL's query.
    pub query: Vec<(String, Template)>,
    /// These replace the connector's own of the same name.
    pub headers: Vec<(String, Template)>,
    /// A user and their password, for basic authentication.
    pub login: Option<(Secret, Secret)>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// For an `https://` URL.
    pub tls: Tls,
    /// For one request, up to the end of its answer; 30 seconds by default.
    pub timeout: Duration,
}

/// A request's method. GET sends no body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Method {
    Get,
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}

/// An [`HttpEndpoint`] that is ready for requests, as from a [`Call`](crate::Call). It is cheap to clone.
#[derive(Clone)]
pub struct HttpClient(Arc<Ready>);

struct Ready {
    client: reqwest::Client,
    url: Url,
    /// With its secrets read.
    endpoint: HttpEndpoint,
    login: Option<(String, String)>,
    token: Option<String>,
    /// Until then the endpoint has asked for no requests.
    not_before: Mutex<Instant>,
}

impl HttpEndpoint {
    /// POST requests to `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            method: Method::default(),
            path: None,
            query: Vec::new(),
            headers: Vec::new(),
            login: None,
            token: None,
            tls: Tls::default(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn parse_url(url: &Secret) -> Result<Url, ConnectorError> {
        let parsed = Url::parse(&url.reveal()?).ok();
        (parsed.filter(|parsed| matches!(parsed.scheme(), "http" | "https")))
            .ok_or_else(|| url.is_not("an http:// or https:// URL"))
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let named = self.query.iter().chain(&self.headers);
        self.path.iter().chain(named.map(|(_, value)| value))
    }

    /// Reads its secrets and certificates.
    pub fn client(&self) -> Result<HttpClient, ConnectorError> {
        let url = Self::parse_url(&self.url)?;
        let is_tls = url.scheme() == "https";
        self.tls.check_scheme(is_tls, "https")?;
        let tls = if is_tls {
            self.tls.client_config()?
        } else {
            Tls::trusting_nobody()?
        };
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("gatherer/", env!("CARGO_PKG_VERSION")))
            .timeout(self.timeout)
            .build()
            .map_err(|cause| ConnectorError::Setting(with_causes(&cause)))?;
        let login = |(user, password): &(Secret, Secret)| Ok((user.reveal()?, password.reveal()?));
        Ok(HttpClient(Arc::new(Ready {
            client,
            url,
            login: self.login.as_ref().map(login).transpose()?,
            token: self.token.as_ref().map(Secret::reveal_line).transpose()?,
            not_before: Mutex::new(Instant::now()),
            endpoint: Self {
                query: reveal_all(&self.query)?,
                headers: reveal_all(&self.headers)?,
                ..self.clone()
            },
        })))
    }
}

impl HttpClient {
    /// Makes one request, and gives the body of a 2xx reply of at most `max_size` bytes: null if it
    /// is empty, a string if its type is text or XML, and else its JSON value if it has one.
    pub async fn call(&self, outgoing: Outgoing, max_size: usize) -> Result<Json, ReplyError> {
        let outgoing = outgoing.sealed("", self.0.endpoint.templates());
        let reply = self.0.send(outgoing, Some(max_size)).await?;
        reply.value(max_size).map_err(|cause| {
            let cause = format!("{}: the reply cannot be read: {cause}", self.0.place());
            ReplyError {
                unreadable: Some(reply.body),
                ..ReplyError::lasting(cause)
            }
        })
    }

    pub(crate) async fn deliver(&self, outgoing: Outgoing) -> Result<(), ReplyError> {
        self.0.send(outgoing, None).await.map(drop)
    }
}

impl std::fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HttpClient").field(&self.0.place()).finish()
    }
}

fn is_special_in_path(character: char) -> bool {
    !character.is_ascii_alphanumeric() && !"-._~".contains(character)
}

fn is_special_in_header(character: char) -> bool {
    !(' '..='~').contains(&character)
}

impl Ready {
    /// The rest of a URL may be the secret, as in a webhook's.
    fn place(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Gives a 2xx reply. Its body is whole if there is a `max_size`.
    async fn send(&self, outgoing: Outgoing, max_size: Option<usize>) -> Result<Reply, ReplyError> {
        let is_repeat = outgoing.is_repeat;
        let request = self.request(outgoing).map_err(ReplyError::lasting)?;
        while let Some(time) = self.held_until() {
            sleep_until(time).await;
        }
        let mut response = request.send().await.map_err(|cause| self.failure(cause))?;
        let mut reply = Reply {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: Vec::new(),
        };
        let needed = max_size.filter(|_| reply.status.is_success());
        let limit = needed.unwrap_or(IGNORED_BYTES);
        let read = async {
            while let Some(chunk) = response.chunk().await.map_err(|it| self.failure(it))? {
                reply.body.extend_from_slice(&chunk);
                if reply.body.len() > limit {
                    let cause = format!("the reply passes the limit of {limit} bytes");
                    return Err(ReplyError::lasting(format!("{}: {cause}", self.place())));
                }
            }
            Ok(())
        };
        let read = read.await;
        match needed {
            Some(_) => read.map(|()| reply),
            None if reply.status.is_success() => Ok(reply),
            None => Err(self.refusal(&reply, is_repeat)),
        }
    }

    fn held_until(&self) -> Option<Instant> {
        Some(*self.not_before()).filter(|time| *time > Instant::now())
    }

    fn not_before(&self) -> MutexGuard<'_, Instant> {
        self.not_before
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn request(&self, outgoing: Outgoing) -> Result<RequestBuilder, String> {
        let method = match self.endpoint.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let url = self.url_for(&outgoing)?;
        let mut request = self.client.request(method, url);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        request = request.headers(self.headers_for(&outgoing)?);
        if self.endpoint.method != Method::Get {
            request = request.body(outgoing.payload);
        }
        Ok(request)
    }

    fn refusal(&self, reply: &Reply, is_repeat: bool) -> ReplyError {
        let mut cause = format!("{} answered {}", self.place(), reply.status);
        if reply.status.is_redirection() {
            cause += ", and redirects are not followed";
        }
        let quote = reply.quote(&self.secrets());
        if !quote.is_empty() {
            cause = format!("{cause}: {quote}");
        }
        let query = self.endpoint.query.iter().map(|(_, value)| value);
        let has_own_url = (self.endpoint.path.iter().chain(query)).any(Template::has_values);
        let mut error = ReplyError::new(reply.blame(is_repeat, has_own_url), cause);
        // An output waits for new credentials, but a caller is told at once.
        error.is_transient &= !matches!(reply.status.as_u16(), 401 | 407);
        error.retry_after = reply.retry_after().filter(|_| error.is_transient);
        if let Some(pause) = error.retry_after {
            let mut not_before = self.not_before();
            *not_before = (Instant::now() + pause).max(*not_before);
        }
        error
    }

    /// Whatever in a request may be one, in each form that it is sent in. The longest are first.
    fn secrets(&self) -> Vec<String> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = (decode(self.url.username()), self.url.password().map(decode));
        let login = (self.login.clone()).unwrap_or((in_url.0, in_url.1.unwrap_or_default()));
        let basic = BASE64_STANDARD.encode(format!("{}:{}", login.0, login.1));
        let parameters: Vec<_> = self.url.query_pairs().map(|(_, value)| value).collect();
        let texts = (self.endpoint.templates().flat_map(Template::texts))
            .chain([self.url.path(), &basic])
            .chain(parameters.iter().map(|value| &**value));
        let pieces = texts.flat_map(|text| text.split([' ', '/']).chain([text]));
        let pieces = pieces.filter(|piece| piece.len() >= SHORTEST_SECRET);
        let mut secrets: Vec<_> = (pieces.chain(self.token.as_deref()).chain([&*login.1]))
            .filter(|secret| !secret.is_empty())
            .flat_map(|secret| [secret.into(), escape(secret, is_special_in_path)])
            .collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    fn failure(&self, error: reqwest::Error) -> ReplyError {
        let blame = match &error {
            error if error.is_builder() => Blame::Record,
            error if error.is_connect() => Blame::FarSide,
            _ => Blame::Fault,
        };
        let cause = if error.is_timeout() {
            format!("no reply within {:?}", self.endpoint.timeout)
        } else {
            with_causes(&error.without_url())
        };
        ReplyError::new(blame, format!("{}: {cause}", self.place()))
    }

    fn url_for(&self, Outgoing { message, .. }: &Outgoing) -> Result<Url, String> {
        let mut url = self.url.clone();
        if let Some(path) = &self.endpoint.path {
            let path = path.fill_address(message, is_special_in_path)?;
            // No encoding keeps these from being resolved.
            if path.split('/').any(|segment| matches!(segment, "." | "..")) {
                return Err("`.` and `..` cannot be parts of a path".into());
            }
            let base = self.url.path().trim_end_matches('/');
            url.set_path(&format!("{base}/{}", path.trim_start_matches('/')));
        }
        let query = fill_all(&self.endpoint.query, message, None)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(url)
    }

    fn headers_for(&self, outgoing: &Outgoing) -> Result<HeaderMap, String> {
        let id = |id: &str| escape(&short_id(id), is_special_in_header);
        let message = &outgoing.message;
        let own = [
            ("content-type".to_owned(), outgoing.content_type.to_owned()),
            (KEY.to_owned(), id(&outgoing.key)),
            (ID.to_owned(), id(&outgoing.id)),
            (CORRELATION_ID.to_owned(), id(&message.correlation_id)),
        ];
        let given = fill_all(&self.endpoint.headers, message, Some(is_special_in_header))?;
        let mut headers = HeaderMap::new();
        for (name, value) in own.into_iter().chain(given) {
            let header = HeaderName::try_from(&name)
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or(format!("`{name}` cannot be sent as a header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}
