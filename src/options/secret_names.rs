//! Tells by its name whether a header, a parameter or a member holds a secret.

/// A name marks a secret if one of its words is one of these.
const WORDS: [&str; 11] = [
    "assertion",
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
const ENDINGS: [&str; 15] = [
    "auth",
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
    "userpass",
];
/// These say how a secret is held, and may be joined on as in `tokenvalue`.
const SUFFIXES: [&str; 9] = [
    "code", "data", "digest", "hash", "header", "id", "string", "text", "value",
];
/// A key is a secret only if it is of one of these kinds: most keys identify or route.
const KINDS_OF_KEY: [&str; 27] = [
    "access",
    "account",
    "admin",
    "api",
    "app",
    "application",
    "auth",
    "client",
    "consumer",
    "deploy",
    "developer",
    "encryption",
    "functions",
    "hmac",
    "hook",
    "license",
    "master",
    "pass",
    "private",
    "secret",
    "security",
    "service",
    "session",
    "shared",
    "signing",
    "subscription",
    "write",
];

pub(crate) fn marks_a_secret(name: &str) -> bool {
    let (words, mut previous) = (words_of(name), "");
    let is_secret = |whole| {
        let mut stems = std::iter::successors(Some(whole), |word: &&str| {
            SUFFIXES.iter().find_map(|it| word.strip_suffix(it))
        });
        let previous = std::mem::replace(&mut previous, whole);
        stems.any(|word| {
            let key_of = word.strip_suffix("key").or(word.strip_suffix("keys"));
            let kind = key_of.map(|it| if it.is_empty() { previous } else { it });
            WORDS.contains(&word)
                || ENDINGS.iter().any(|ending| word.ends_with(ending))
                || kind.is_some_and(|it| KINDS_OF_KEY.iter().any(|kind| it.ends_with(kind)))
        })
    };
    // Before another word, as in `pass_rate`, it is seldom a password.
    words.split_whitespace().next_back() == Some("pass") || words.split_whitespace().any(is_secret)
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
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words() {
        let secrets = "Authorization Proxy-Authorization Set-Cookie X-Auth-Token Api-Key apikey \
            X-API-KEY apiKey X-RapidAPI-Key xapikey X-Gitlab-Token access_token accessToken \
            client_secret X-Amz-Security-Token X-Hub-Signature-256 Ocp-Apim-Subscription-Key \
            AWSAccessKeyId db.password password2 Cf-Access-Jwt-Assertion sig user[password] \
            x-oauth x-basicauth x-authcode x-tokenvalue x-secretvalue x-apikeyvalue x-api-keys \
            x-webhook-key x-pass pass user_pass session_key OTPCode x-passwordhash";
        for name in secrets.split(' ') {
            assert!(marks_a_secret(name), "{name}");
        }
        let others = "Idempotency-Key routing_key partitionKey key author authority X-Request-Id \
            session_id design signal monkey max_tokens secretary Correlation-Id X-Routing-Key \
            bypass pass_rate zipcode x-dedup-key x-cache-key keys valid tokenizer";
        for name in others.split(' ') {
            assert!(!marks_a_secret(name), "{name}");
        }
    }
}
