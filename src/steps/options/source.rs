//! A file that describes a flow, or a part of one.

use std::io;
use std::path::Path;
use std::sync::Arc;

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
