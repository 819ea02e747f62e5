//! The routes, and how their answers are written.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::guard::{self, Guard};
use super::page;
use super::refusal::{JSON, Refusal};
use crate::operator::{Action, Controls, GroupFilter, LetterFilter};

/// A chain that takes longer to answer, as on a stalled disk, is not ready.
const READY_WITHIN: Duration = Duration::from_secs(10);

type Shared<C> = State<Arc<Served<C>>>;
type Answer = Result<Response, Refusal>;

pub(super) struct Served<C> {
    pub controls: OnceLock<C>,
    pub is_willing: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    pub is_connected: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

pub(super) fn router<C: Controls + 'static>(served: Arc<Served<C>>, guard: Guard) -> Router {
    let unknown = async || Refusal(StatusCode::NOT_FOUND, "there is no such path".into());
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/status", get(status))
        .route("/api/groups", get(groups))
        .route("/api/groups/count", get(count_groups))
        .route("/api/groups/{id}", get(group))
        .route("/api/dead-letters", get(dead_letters))
        .route("/api/actions", post(act))
        .route_layer(from_fn_with_state(guard, guard::check))
        // The routes below show none of the chain's data, so they need no token.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .merge(page::router())
        .fallback(unknown)
        .layer(map_response(page::harden))
        .with_state(served)
}

impl<C> Served<C> {
    fn controls(&self) -> Result<&C, Refusal> {
        let starting = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "it is starting".into());
        self.controls.get().ok_or_else(starting)
    }

    fn is_stopping(&self) -> bool {
        self.is_willing.get().is_some_and(|ask| !ask())
    }

    fn is_disconnected(&self) -> bool {
        self.is_connected.get().is_some_and(|ask| !ask())
    }
}

async fn readiness<C: Controls>(State(served): Shared<C>) -> Response {
    let cause = match served.controls.get() {
        None => "starting\n",
        Some(_) if served.is_stopping() => "stopping\n",
        Some(_) if served.is_disconnected() => "the input is not connected\n",
        Some(controls) => match tokio::time::timeout(READY_WITHIN, controls.local_status()).await {
            Ok(Ok(status)) => match status.store {
                Some(store) if store.failing => "commits fail\n",
                Some(store) if store.full => "the store is past its limit\n",
                _ if status
                    .listeners
                    .iter()
                    .any(|it| it.away && it.failure.is_some()) =>
                {
                    "a listener has died\n"
                }
                _ if status.listeners.iter().any(|it| it.refused) => "an output is refused\n",
                _ => return "ready\n".into_response(),
            },
            _ => "the engine does not answer\n",
        },
    };
    (StatusCode::SERVICE_UNAVAILABLE, cause).into_response()
}

async fn metrics<C: Controls>(State(served): Shared<C>) -> Answer {
    let text = super::metrics(&served.controls()?.local_status().await?);
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, kind)], text).into_response())
}

#[derive(Deserialize)]
struct Scope {
    #[serde(default)]
    local: bool,
}

async fn status<C: Controls>(
    State(served): Shared<C>,
    scope: Result<Query<Scope>, QueryRejection>,
) -> Answer {
    let status = match scope?.local {
        true => served.controls()?.local_status().await,
        false => served.controls()?.status().await,
    };
    let stopping = "it is stopping";
    let mut status = match status {
        Err(_) if served.is_stopping() => {
            return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, stopping.into()));
        }
        status => status?,
    };
    if served.is_stopping() {
        status.problem = Some(stopping.into());
    } else if served.is_disconnected() {
        status.problem = Some("the input is not connected".into());
    }
    json(&status)
}

async fn groups<C: Controls>(
    State(served): Shared<C>,
    filter: Result<Query<GroupFilter>, QueryRejection>,
) -> Answer {
    let Query(filter) = filter?;
    json(&served.controls()?.groups(filter).await?)
}

async fn count_groups<C: Controls>(
    State(served): Shared<C>,
    filter: Result<Query<GroupFilter>, QueryRejection>,
) -> Answer {
    let Query(filter) = filter?;
    json(&served.controls()?.count_groups(filter).await?)
}

async fn group<C: Controls>(
    State(served): Shared<C>,
    id: Result<Path<Uuid>, PathRejection>,
) -> Answer {
    let Path(id) = id.map_err(|cause| Refusal(cause.status(), cause.body_text()))?;
    json(&served.controls()?.group(id).await?)
}

async fn dead_letters<C: Controls>(
    State(served): Shared<C>,
    filter: Result<Query<LetterFilter>, QueryRejection>,
) -> Answer {
    let Query(filter) = filter?;
    json(&served.controls()?.dead_letters(filter).await?)
}

async fn act<C: Controls + 'static>(
    State(served): Shared<C>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    // No form can send this type, and another site's script would have to ask first.
    let kind = (headers.get(header::CONTENT_TYPE)).and_then(|kind| kind.to_str().ok());
    let essence = kind.and_then(|kind| kind.split(';').next());
    if !essence.is_some_and(|essence| essence.trim().eq_ignore_ascii_case(JSON)) {
        let cause = format!("an action must be sent as {JSON}");
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
    }
    let body = body.map_err(|cause| Refusal(cause.status(), cause.body_text()))?;
    let action: Action = serde_json::from_slice(&body)
        .map_err(|cause| Refusal(StatusCode::BAD_REQUEST, format!("not an action: {cause}")))?;
    // A long replay takes many commits, and must not stop half way because its caller hung up.
    let acting = tokio::spawn(async move {
        let effect = served.controls()?.act(action.clone()).await?;
        let action = serde_json::json!(action);
        tracing::info!(%action, affected = effect.affected, "an operator acted");
        json(&effect)
    });
    acting.await.map_err(Refusal::internal)?
}

fn json(value: &impl Serialize) -> Answer {
    let text = serde_json::to_string(value).map_err(Refusal::internal)?;
    Ok(([(header::CONTENT_TYPE, JSON)], text).into_response())
}
