//! Keeps senders' credentials out of the messages, and so out of the state and the next service.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};

use crate::message::{Json, Kind};
use crate::options::marks_a_secret;

/// Proxies repeat a request's URL, with its parameters, in headers whose names end like this.
const URL_ENDINGS: [&str; 4] = ["path", "referer", "uri", "url"];
/// A URL anywhere in a text, or a path at its start.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:[a-zA-Z][a-zA-Z0-9+.-]*://|\A/)[^\s<>"]*"#).expect("the pattern is valid")
});
/// How many URLs deep a parameter is searched, as in a redirect that names another.
const NESTED_URLS: u8 = 4;
/// Senders choose the names, so only this many are logged.
const MOST_LOGGED: usize = 32;

/// Leaves out the headers and parameters whose names mark a secret.
#[derive(Debug, Default)]
pub(crate) struct HeaderFilter {
    kept: Vec<String>,
    logged: Mutex<BTreeSet<String>>,
}

impl HeaderFilter {
    /// It lets the names in `kept` through, in any case of their letters.
    pub fn keeping(kept: &[String]) -> Self {
        Self {
            kept: kept.to_vec(),
            logged: Mutex::default(),
        }
    }

    /// For an object. RabbitMQ's headers may hold further tables and lists.
    pub fn apply(&self, headers: &Json) -> Json {
        let kept = headers.members().filter(|(name, _)| self.passes(name));
        Json::object(kept.map(|(name, value)| match self.keeps(&name) {
            true => (name, value),
            false => (name.clone(), self.value(&name, value)),
        }))
    }

    fn value(&self, name: &str, value: Json) -> Json {
        match value.kind() {
            Kind::Object => self.apply(&value),
            Kind::Array => Json::array(value.elements().map(|it| self.value(name, it))),
            _ => (value.text())
                .and_then(|text| self.without_secrets(name, &text, NESTED_URLS))
                .map_or(value, |text| Json::string(&text)),
        }
    }

    /// The text with its URLs cleaned, if that changes it.
    fn without_secrets(&self, name: &str, text: &str, depth: u8) -> Option<String> {
        if depth == 0 || !text.contains(['?', '#', '@']) {
            return None;
        }
        let name = name.to_ascii_lowercase();
        let cleaned = match URL_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            true => self.url(text, depth),
            false => (URL.replace_all(text, |url: &Captures| self.url(&url[0], depth))).into(),
        };
        (cleaned != text).then_some(cleaned)
    }

    fn url(&self, url: &str, depth: u8) -> String {
        // A fragment may be a path with parameters of its own, so each `?` and `#` starts a piece.
        let mut pieces = url.split_inclusive(['?', '#']);
        let mut cleaned = pieces.next().unwrap_or_default().to_owned();
        if let Some(start) = cleaned.find("://").map(|place| place + 3)
            && let Some(login) = (cleaned[start..].split('/').next()).and_then(|it| it.rfind('@'))
        {
            cleaned.replace_range(start..=start + login, "");
        }
        for piece in pieces {
            let parameters = piece.trim_end_matches(['?', '#']);
            cleaned += &self.parameters(parameters, depth);
            cleaned += &piece[parameters.len()..];
        }
        cleaned
    }

    /// The other parameters, as they were written.
    pub fn query(&self, query: &str) -> String {
        self.parameters(query, NESTED_URLS)
    }

    fn parameters(&self, query: &str, depth: u8) -> String {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let cleaned = query.split('&').filter_map(|parameter| {
            let Some((written, value)) = parameter.split_once('=') else {
                return Some(parameter.to_owned());
            };
            let name = Some(decode(written)).filter(|name| self.passes(name))?;
            Some(
                match self.without_secrets(&name, &decode(value), depth - 1) {
                    Some(url) => {
                        format!("{written}={}", utf8_percent_encode(&url, NON_ALPHANUMERIC))
                    }
                    None => parameter.to_owned(),
                },
            )
        });
        Vec::from_iter(cleaned).join("&")
    }

    fn keeps(&self, name: &str) -> bool {
        self.kept.iter().any(|kept| kept.eq_ignore_ascii_case(name))
    }

    fn passes(&self, name: &str) -> bool {
        if !marks_a_secret(name) || self.keeps(name) {
            return true;
        }
        if let Ok(mut logged) = self.logged.lock()
            && logged.len() < MOST_LOGGED
            && logged.insert(format!("{name:.60}"))
        {
            let name = format!("{name:.60}");
            tracing::info!("{name:?} is left out as a secret; `keep_headers` can keep it");
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_secrets_wherever_it_stands() {
        for (name, value, expected) in [
            (
                "referer",
                "https://u:S@x/a@b#access_token=S&a=1",
                "https://x/a@b#a=1",
            ),
            (
                "referer",
                "https://x/#/in?token=S&a=1",
                "https://x/#/in?a=1",
            ),
            ("x-original-url", "in?a=1&pass=S", "in?a=1"),
            (
                "callback",
                "https://x/?access_token=S&a=%41",
                "https://x/?a=%41",
            ),
            (
                "link",
                "<https://x/?sig=S>; rel=next",
                "<https://x/?>; rel=next",
            ),
            ("next", "/?to=%2F%3Ftoken%3DS%26a", "/?to=%2F%3Fa"),
            ("from", "a@b.example? token=7", "a@b.example? token=7"),
            (
                "referer",
                "https://x/manual#token",
                "https://x/manual#token",
            ),
        ] {
            let headers = |value| Json::object([(name, Json::string(value))]);
            assert_eq!(
                HeaderFilter::default().apply(&headers(value)),
                headers(expected)
            );
        }
        let nested = Json::parse(r#"{"from":[{"password":"S","user":"u"}]}"#).unwrap();
        let cleaned = HeaderFilter::default().apply(&nested);
        assert_eq!(cleaned.as_str(), r#"{"from":[{"user":"u"}]}"#);
    }
}
