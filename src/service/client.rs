//! The controls of a chain that another process serves.

use std::error::Error;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url, header, redirect};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::guard;
use super::notice::Notice;
use crate::connectors::{Secret, Tls};
use crate::operator::{
    Action, ControlError, Controls, Effect, GroupCount, GroupFilter, GroupView, LetterFilter,
    LetterView, Status,
};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// An action has no limit, since a replay takes as long as it has letters.
const READ_WITHIN: Duration = Duration::from_secs(120);

/// The [`Controls`] of a [`Service`](super::Service), which has an example. It needs a tokio runtime.
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Client {
    /// For the service at an `http` or `https` URL. If that ends in `#sha256=HEX`, the
    /// certificate with that hash is trusted, and no other.
    pub fn new(url: &str, token: Option<Secret>) -> Result<Self, ControlError> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        };
        let base = Url::parse(url).ok().filter(is_plain);
        let base = base.ok_or_else(|| remote("a service's URL is http or https, with no login"))?;
        let pin = base.fragment().and_then(|it| it.strip_prefix("sha256="));
        let tls = pin.map_or_else(|| Tls::default().client_config(), Tls::trusting_only);
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.map_err(remote)?)
            .connect_timeout(CONNECT_WITHIN)
            .redirect(redirect::Policy::none());
        if guard::names_this_machine(base.authority()) {
            http = http.no_proxy();
        }
        Ok(Self {
            http: http.build().map_err(remote)?,
            token: token
                .as_ref()
                .map(guard::reveal)
                .transpose()
                .map_err(remote)?,
            base,
        })
    }

    /// For the service that has [announced](super::Service::announce) itself in a state directory,
    /// if it is still running.
    pub fn holding(
        directory: impl AsRef<Path>,
        token: Option<Secret>,
    ) -> Result<Option<Self>, ControlError> {
        let url = Notice::read(directory.as_ref());
        url.map(|url| Self::new(&url, token)).transpose()
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/api/{path}",
            self.base.path().trim_end_matches('/')
        ));
        url
    }

    async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: impl Serialize,
    ) -> Result<T, ControlError> {
        let (mut url, filter) = (self.url(path), serde_json::json!(filter));
        for (name, value) in filter.as_object().into_iter().flatten() {
            if !value.is_null() {
                let text = value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from);
                url.query_pairs_mut().append_pair(name, &text);
            }
        }
        self.send(self.http.get(url).timeout(READ_WITHIN)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ControlError> {
        let base = &self.base;
        let unreachable = |failure: reqwest::Error| {
            let causes = std::iter::successors(Some(&failure as &dyn Error), |it| (*it).source());
            let cause = causes.last().unwrap_or(&failure);
            remote(format_args!("no answer from {base}: {cause}"))
        };
        let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (
            response.status(),
            response.bytes().await.map_err(unreachable)?,
        );
        let foreign = |_| {
            remote(format_args!(
                "{base} answered {status}, and not as this version of gatherer does"
            ))
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let Refusal { error } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(match status {
            StatusCode::NOT_FOUND => ControlError::NotFound(error),
            StatusCode::UNAUTHORIZED => ControlError::Unauthorized,
            _ => remote(format_args!("{base} answered {status}: {error}")),
        })
    }
}

impl Controls for Client {
    async fn status(&self) -> Result<Status, ControlError> {
        self.get("status", ()).await
    }

    async fn local_status(&self) -> Result<Status, ControlError> {
        (self.get("status", serde_json::json!({ "local": true }))).await
    }

    async fn groups(&self, filter: GroupFilter) -> Result<Vec<GroupView>, ControlError> {
        self.get("groups", filter).await
    }

    async fn count_groups(&self, filter: GroupFilter) -> Result<GroupCount, ControlError> {
        self.get("groups/count", filter).await
    }

    async fn group(&self, id: Uuid) -> Result<GroupView, ControlError> {
        self.get(&format!("groups/{id}"), ()).await
    }

    async fn dead_letters(&self, filter: LetterFilter) -> Result<Vec<LetterView>, ControlError> {
        self.get("dead-letters", filter).await
    }

    async fn act(&self, action: Action) -> Result<Effect, ControlError> {
        let request = self.http.post(self.url("actions"));
        let request = request.header(header::CONTENT_TYPE, "application/json");
        (self.send(request.body(serde_json::json!(action).to_string()))).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.base.as_str()).finish()
    }
}

fn remote(cause: impl fmt::Display) -> ControlError {
    ControlError::Remote(cause.to_string())
}
