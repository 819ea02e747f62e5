//! Sends requests to one endpoint, and to nowhere else.

use std::sync::Arc;
use std::time::Duration;

use gatherer_actors::Nack;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode, Url};

use super::{CORRELATION_ID, KEY};
use crate::message::{Json, JsonError};
use crate::remote::error::with_causes;
use crate::remote::output::{DEFAULT_TIMEOUT, short_id};
use crate::remote::template::{escape, fill_all, reveal_all};
use crate::remote::{ConnectorError, Outgoing, Secret, Template, Tls};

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
}

/// Why a request got no usable reply. The text names the host, but not the rest of the URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct ReplyError {
    /// What went wrong.
    pub cause: String,
    /// Whether another attempt may work: after a timeout, a lost connection, 408, 429 or 5xx.
    pub is_transient: bool,
}

impl ReplyError {
    fn lasting(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            is_transient: false,
        }
    }
}

impl From<ReplyError> for Nack {
    fn from(error: ReplyError) -> Self {
        if error.is_transient {
            Self::retry(error)
        } else {
            Self::reject(error)
        }
    }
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
        let reply = self.0.send(outgoing).await?;
        let kind = reply.headers().get(header::CONTENT_TYPE);
        let kind = kind
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default()
            .to_lowercase();
        let body = self.0.read(reply, max_size).await?;
        let unreadable = |cause| ReplyError::lasting(format!("{}: {cause}", self.0.place()));
        value_of(&body, &kind).map_err(unreadable)
    }

    pub(in crate::remote) async fn deliver(&self, outgoing: Outgoing) -> Result<(), Nack> {
        let reply = self.0.send(outgoing).await?;
        let _ = self.0.read(reply, IGNORED_BYTES).await;
        Ok(())
    }
}

impl std::fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HttpClient").field(&self.0.place()).finish()
    }
}

fn value_of(body: &[u8], kind: &str) -> Result<Json, String> {
    let charset = kind
        .split(';')
        .find_map(|part| part.trim().strip_prefix("charset="));
    let encoding =
        charset.and_then(|it| encoding_rs::Encoding::for_label(it.trim_matches('"').as_bytes()));
    let (text, encoding, is_malformed) = encoding.unwrap_or(encoding_rs::UTF_8).decode(body);
    if is_malformed {
        return Err(format!("the reply is not {} text", encoding.name()));
    }
    if text.is_empty() {
        return Ok(Json::NULL);
    }
    let is_json = kind.contains("json");
    if !is_json && (kind.starts_with("text/") || kind.contains("xml")) {
        return Ok(Json::string(&text));
    }
    match Json::parse(&text) {
        Err(JsonError::Syntax { .. }) if !is_json => Ok(Json::string(&text)),
        parsed => parsed.map_err(|cause| format!("the reply cannot be read: {cause}")),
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

    async fn send(&self, outgoing: Outgoing) -> Result<Response, ReplyError> {
        let method = match self.endpoint.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let url = self.url_for(&outgoing).map_err(ReplyError::lasting)?;
        let mut request = self.client.request(method, url);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        request = request.headers(self.headers_for(&outgoing).map_err(ReplyError::lasting)?);
        if self.endpoint.method != Method::Get {
            request = request.body(outgoing.payload);
        }
        let reply = request.send().await.map_err(|cause| self.failure(cause))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let remark = if status.is_redirection() {
            ", and redirects are not followed"
        } else {
            ""
        };
        Err(ReplyError {
            cause: format!("{} answered {status}{remark}", self.place()),
            is_transient: status.is_server_error()
                || matches!(
                    status,
                    StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
                ),
        })
    }

    async fn read(&self, mut reply: Response, max_size: usize) -> Result<Vec<u8>, ReplyError> {
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|cause| self.failure(cause))? {
            if body.len() + chunk.len() > max_size {
                let cause = format!(
                    "{}: the reply passes the limit of {max_size} bytes",
                    self.place()
                );
                return Err(ReplyError::lasting(cause));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn failure(&self, error: reqwest::Error) -> ReplyError {
        let is_transient = !error.is_builder();
        let cause = if error.is_timeout() {
            format!("no reply within {:?}", self.endpoint.timeout)
        } else {
            with_causes(&error.without_url())
        };
        let cause = format!("{}: {cause}", self.place());
        ReplyError {
            cause,
            is_transient,
        }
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
            (KEY.to_owned(), id(&outgoing.id)),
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
