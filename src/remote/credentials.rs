//! Keeps senders' credentials out of the messages, and so out of the state and the next service.

use std::collections::BTreeSet;
use std::sync::Mutex;

use percent_encoding::percent_decode_str;

use crate::message::Json;

/// A name marks a secret if one of its words is one of these.
const WORDS: [&str; 12] = [
    "assertion",
    "auth",
    "authentication",
    "bearer",
    "cookies",
    "hmac",
    "jwt",
    "otp",
    "pwd",
    "secrets",
    "sig",
    "verifier",
];
/// So it does if a word ends in one of these, as `accesstoken` does.
const ENDINGS: [&str; 13] = [
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jsessionid",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "phpsessid",
    "secret",
    "signature",
    "token",
];
/// A key is a secret only if it is of one of these kinds: most keys identify or route.
const KINDS_OF_KEY: [&str; 16] = [
    "access",
    "admin",
    "api",
    "app",
    "application",
    "auth",
    "client",
    "encryption",
    "functions",
    "license",
    "master",
    "private",
    "secret",
    "shared",
    "signing",
    "subscription",
];
/// Proxies repeat a request's URL, with its parameters, in headers whose names end like this.
const URL_ENDINGS: [&str; 4] = ["path", "referer", "uri", "url"];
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

    pub fn apply(&self, headers: &Json) -> Json {
        let kept = headers.members().filter(|(name, _)| self.passes(name));
        Json::object(kept.map(|(name, value)| {
            let is_url = |ending: &&str| name.to_ascii_lowercase().ends_with(ending);
            let text = value.text().filter(|it| it.contains('?'));
            let url = text.filter(|_| URL_ENDINGS.iter().any(is_url) && !self.keeps(&name));
            let cleaned = url.as_deref().and_then(|it| it.split_once('?'));
            let cleaned = cleaned.map(|(path, query)| format!("{path}?{}", self.query(query)));
            (name, cleaned.map_or(value.clone(), |it| Json::string(&it)))
        }))
    }

    /// The other parameters, as they were written.
    pub fn query(&self, query: &str) -> String {
        let passes = |parameter: &&str| {
            let name = parameter.split('=').next().unwrap_or_default();
            self.passes(&percent_decode_str(name).decode_utf8_lossy())
        };
        Vec::from_iter(query.split('&').filter(passes)).join("&")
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

fn marks_a_secret(name: &str) -> bool {
    let mut previous = "";
    words_of(name).split(' ').any(|word| {
        let key_of = word.strip_suffix("key");
        let kind = key_of.map(|it| if it.is_empty() { previous } else { it });
        previous = word;
        WORDS.contains(&word)
            || ENDINGS.iter().any(|ending| word.ends_with(ending))
            || kind.is_some_and(|it| KINDS_OF_KEY.iter().any(|kind| it.ends_with(kind)))
    })
}

/// In lower case with spaces between, whether it was `Api-Key`, `api_key` or `apiKey`.
fn words_of(name: &str) -> String {
    let (mut words, mut previous) = (String::with_capacity(name.len() + 4), ' ');
    for character in name.chars() {
        let is_letter = character.is_alphabetic();
        if previous.is_alphabetic() && !is_letter
            || previous.is_lowercase() && character.is_uppercase()
        {
            words.push(' ');
        }
        if is_letter {
            words.push(character.to_ascii_lowercase());
        }
        previous = character;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::marks_a_secret;

    #[test]
    fn a_name_is_judged_by_its_words() {
        let secrets = "Authorization Proxy-Authorization Set-Cookie X-Auth-Token Api-Key apikey \
            X-API-KEY apiKey X-RapidAPI-Key xapikey X-Gitlab-Token access_token accessToken \
            client_secret X-Amz-Security-Token X-Hub-Signature-256 Ocp-Apim-Subscription-Key \
            AWSAccessKeyId db.password password2 Cf-Access-Jwt-Assertion sig user[password]";
        for name in secrets.split(' ') {
            assert!(marks_a_secret(name), "{name}");
        }
        let others = "Idempotency-Key routing_key partitionKey key author authority X-Request-Id \
            session_id design signal monkey max_tokens secretary Correlation-Id";
        for name in others.split(' ') {
            assert!(!marks_a_secret(name), "{name}");
        }
    }
}
