//! Whom to trust over TLS, and what to show.

#[cfg(feature = "http")]
mod serving;

use std::path::{Path, PathBuf};

use super::ConnectorError;

/// What TLS needs beyond the system's certificate authorities. The files are PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// Certificate authorities to trust: for servers besides the system's, and for clients alone.
    pub ca: Option<PathBuf>,
    /// Our own certificate with its chain, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(crate) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// Certificates beside a plain URL would be ignored, and the connection thought safe.
    pub(crate) fn check_scheme(&self, is_tls: bool, scheme: &str) -> Result<(), ConnectorError> {
        if self.is_set() && !is_tls {
            let cause = format!("`tls` is set, so the URL must start with {scheme}://");
            return Err(ConnectorError::Setting(cause));
        }
        Ok(())
    }
}

pub(crate) fn read_file(path: &Path) -> Result<String, ConnectorError> {
    std::fs::read_to_string(path).map_err(|cause| {
        ConnectorError::Setting(format!("cannot read {}: {cause}", path.display()))
    })
}

#[cfg(feature = "network")]
mod pem {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    use super::{ConnectorError, Path, read_file};

    pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectorError> {
        let text = read_file(path)?;
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        (all.ok().filter(|all| !all.is_empty())).ok_or_else(|| lacks(path, "certificate"))
    }

    pub fn key(path: &Path) -> Result<PrivateKeyDer<'static>, ConnectorError> {
        PrivateKeyDer::from_pem_slice(read_file(path)?.as_bytes())
            .map_err(|_| lacks(path, "unencrypted private key"))
    }

    fn lacks(path: &Path, what: &str) -> ConnectorError {
        ConnectorError::Setting(format!("{} holds no {what} in PEM", path.display()))
    }
}

#[cfg(feature = "network")]
mod config {
    use std::sync::Arc;

    use rustls::crypto::CryptoProvider;
    use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
    use rustls_platform_verifier::Verifier;

    use super::{ConnectorError, Tls, pem};

    pub(crate) fn unusable(cause: rustls::Error) -> ConnectorError {
        ConnectorError::Setting(format!("cannot set up TLS: {cause}"))
    }

    pub(crate) fn provider() -> Arc<CryptoProvider> {
        #[allow(
            deprecated,
            reason = "the broker clients bring ring, which needs no CMake"
        )]
        Arc::new(rustls::crypto::ring::default_provider())
    }

    pub(crate) fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, ConnectorError> {
        (ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions())
            .map_err(unusable)
    }

    impl Tls {
        pub(crate) fn client_config(&self) -> Result<ClientConfig, ConnectorError> {
            let builder = builder()?;
            let roots = self.ca.as_deref().map(pem::certificates).transpose()?;
            let provider = builder.crypto_provider().clone();
            let verifier = Verifier::new_with_extra_roots(roots.unwrap_or_default(), provider);
            // This is how any verifier is installed; it is the platform's full check.
            let builder = (builder.dangerous())
                .with_custom_certificate_verifier(Arc::new(verifier.map_err(unusable)?));
            match &self.identity {
                Some((certificate, key)) => builder
                    .with_client_auth_cert(pem::certificates(certificate)?, pem::key(key)?)
                    .map_err(unusable),
                None => Ok(builder.with_no_client_auth()),
            }
        }

        /// For a client that speaks no TLS, and so should work where the system has no certificates.
        pub(crate) fn trusting_nobody() -> Result<ClientConfig, ConnectorError> {
            Ok((builder()?.with_root_certificates(RootCertStore::empty())).with_no_client_auth())
        }
    }
}

#[cfg(feature = "rabbitmq")]
impl Tls {
    pub(crate) fn for_lapin(&self) -> Result<lapin::tcp::OwnedTLSConfig, ConnectorError> {
        // They are parsed here too, for an error that names the file.
        let chain = |path: &Path| pem::certificates(path).and_then(|_| read_file(path));
        let identity = |(certificate, key): &(PathBuf, PathBuf)| {
            Ok(lapin::tcp::OwnedIdentity::PKCS8 {
                pem: chain(certificate)?.into(),
                key: pem::key(key).and_then(|_| read_file(key))?.into(),
            })
        };
        Ok(lapin::tcp::OwnedTLSConfig {
            cert_chain: self.ca.as_deref().map(chain).transpose()?,
            identity: self.identity.as_ref().map(identity).transpose()?,
        })
    }
}
