//! How a request that fails is answered.

use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::operator::ControlError;

pub(super) const JSON: &str = "application/json";

pub(super) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn internal(cause: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(cause: QueryRejection) -> Self {
        Self(cause.status(), cause.body_text())
    }
}

impl From<ControlError> for Refusal {
    fn from(error: ControlError) -> Self {
        let status = match error {
            ControlError::NotFound(_) => StatusCode::NOT_FOUND,
            ControlError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        let body = serde_json::json!({ "error": cause }).to_string();
        let mut response = (status, [(header::CONTENT_TYPE, JSON)], body).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            (response.headers_mut()).insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
