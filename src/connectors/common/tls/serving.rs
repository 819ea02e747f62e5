//! TLS for our own servers, and for a client that knows exactly which of them it wants.

use std::sync::Arc;

use gatherer_actors::Digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use super::config::{builder, provider, unusable};
use super::{ConnectorError, Tls, pem};

impl Tls {
    /// None if nothing is set, for a server that speaks no TLS.
    pub(crate) fn server_config(&self) -> Result<Option<Arc<ServerConfig>>, ConnectorError> {
        let Some((certificate, key)) = &self.identity else {
            let cause = "to serve TLS, `tls` needs `certificate` and `key`";
            return (self.ca.as_ref()).map_or(Ok(None), |_| Err(ConnectorError::setting(cause)));
        };
        let clients = match &self.ca {
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(pem::certificates(ca)?);
                let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
                clients.build().map_err(ConnectorError::setting)?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_client_cert_verifier(clients)
            .with_single_cert(pem::certificates(certificate)?, pem::key(key)?);
        Ok(Some(Arc::new(config.map_err(unusable)?)))
    }

    /// The SHA-256 of our own certificate.
    pub(crate) fn pin(&self) -> Result<Option<String>, ConnectorError> {
        let chain = self.identity.as_ref().map(|it| pem::certificates(&it.0));
        Ok((chain.transpose()?).and_then(|chain| Some(Digest::Sha256.hex(chain.first()?))))
    }

    /// For a client that trusts the one certificate with this [`pin`](Self::pin), under any name.
    pub(crate) fn trusting_only(pin: &str) -> Result<ClientConfig, ConnectorError> {
        let verifier = Pinned {
            pin: pin.into(),
            algorithms: provider().signature_verification_algorithms,
        };
        let builder = (builder()?.dangerous()).with_custom_certificate_verifier(Arc::new(verifier));
        Ok(builder.with_no_client_auth())
    }
}

#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if Digest::Sha256.hex(certificate) != self.pin {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
