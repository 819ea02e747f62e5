//! A file that describes a flow, or a part of one.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::Regex;

/// A URL's user and password, or the string of a key that is named like a secret.
static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let key = r#"(?i:password|token|credentials|authorization|api[-_]?key)["']?\s*=\s*"#;
    let pattern = format!(r#"://([^\s"']+)@|{key}(?:"((?:[^"\\\n]|\\.)+)|'([^'\n]+))"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Debug)]
pub(crate) struct Source {
    /// As it is shown.
    pub path: String,
    pub text: String,
}

impl Source {
    pub fn new(text: &str, path: &Path) -> Arc<Self> {
        Arc::new(Self {
            path: path.display().to_string(),
            text: text.to_owned(),
        })
    }

    /// The text with a `*` for each byte of a secret that is written out, so that it can be shown.
    pub fn without_secrets(&self) -> Self {
        let mut text = self.text.clone();
        for secret in SECRETS.captures_iter(&self.text) {
            if let Some(secret) = secret.iter().skip(1).flatten().next() {
                text.replace_range(secret.range(), &"*".repeat(secret.len()));
            }
        }
        let path = self.path.clone();
        Self { path, text }
    }

    /// Reads UTF-8, or UTF-16 with a byte-order mark.
    pub fn read(path: &Path) -> io::Result<Arc<Self>> {
        let bytes = std::fs::read(path)?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let cause = format!("it is not {} text", encoding.name());
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        Ok(Self::new(&text, path))
    }
}
