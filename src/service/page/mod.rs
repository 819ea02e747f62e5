//! The console's files, and the headers that keep a browser from doing more with any answer.

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    (
        "/console.css",
        "text/css; charset=utf-8",
        include_str!("console.css"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/console.js", SCRIPT, include_str!("console.js")),
    ("/actions.js", SCRIPT, include_str!("actions.js")),
    ("/api.js", SCRIPT, include_str!("api.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/flow.js", SCRIPT, include_str!("flow.js")),
    ("/groups.js", SCRIPT, include_str!("groups.js")),
    ("/letters.js", SCRIPT, include_str!("letters.js")),
    ("/list.js", SCRIPT, include_str!("list.js")),
    ("/tiles.js", SCRIPT, include_str!("tiles.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    (FILES.into_iter()).fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
    })
}

pub(super) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}
