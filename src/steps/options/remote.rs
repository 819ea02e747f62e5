//! The options that say how to reach another program.

#![allow(dead_code, unused_imports)]

use std::path::PathBuf;

use super::{Setting, Table};
use crate::remote::{Secret, Tls};

impl Setting<'_> {
    /// A string, or `{ env = "NAME" }`.
    pub fn secret(self) -> Option<Secret> {
        if let Some(text) = self.as_text() {
            return (!text.is_empty())
                .then(|| text.into())
                .or_else(|| self.must_be("more than an empty string"));
        }
        if self.value.get_ref().as_table().is_none() {
            return self.must_be(r#"a string, or { env = "NAME" }"#);
        }
        let mut table = self.table()?;
        let name = table.require("env", |name| {
            let is_name = |name: &&str| !name.is_empty() && !name.contains(['=', '\0']);
            (Some(name.text()?).filter(is_name))
                .or_else(|| name.must_be("the name of an environment variable"))
        });
        table.finish("a secret");
        name.map(Secret::env)
    }

    /// A file's name, from the flow file's folder.
    fn path(self) -> Option<PathBuf> {
        Some(self.reading.folder.join(self.text()?))
    }

    /// `{ ca = "…", certificate = "…", key = "…" }`.
    pub fn tls(self) -> Option<Tls> {
        let mut table = self.table()?;
        let tls = Tls {
            ca: table.read("ca", Self::path),
            identity: table.pair(["certificate", "key"], Self::path),
        };
        table.finish("`tls`");
        Some(tls)
    }
}

impl<'a> Table<'a> {
    /// Two keys that go together, or not at all.
    fn pair<T>(
        &mut self,
        [first, second]: [&'static str; 2],
        reader: fn(Setting<'a>) -> Option<T>,
    ) -> Option<(T, T)> {
        if self.has(first) != self.has(second) {
            self.error(format!("`{first}` and `{second}` go together"), None);
        }
        self.read(first, reader).zip(self.read(second, reader))
    }

    /// The server whose URL is at `key`, with `user` and `password`, `token`, `credentials` and `tls`.
    #[cfg(feature = "nats")]
    pub fn nats_server(&mut self, key: &'static str) -> crate::remote::NatsServer {
        let url = self.require(key, |url| {
            url.url(|url| crate::remote::NatsServer::new(url).check())
        });
        crate::remote::NatsServer {
            url: url.unwrap_or("".into()),
            login: self.pair(["user", "password"], Setting::secret),
            token: self.read("token", Setting::secret),
            credentials: self.read("credentials", Setting::secret),
            tls: self.read("tls", Setting::tls).unwrap_or_default(),
        }
    }
}

impl Setting<'_> {
    /// A secret that is a URL. One that is written out is checked now.
    fn url(
        self,
        check: impl FnOnce(Secret) -> Result<(), crate::remote::ConnectorError>,
    ) -> Option<Secret> {
        if self.as_text().is_some() {
            self.parsed(|url| check(url.into()))?;
        }
        self.secret()
    }
}
