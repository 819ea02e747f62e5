//! Logging in: SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802).

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use uuid::Uuid;

use super::address::Address;
use super::connection::{Connection, check};
use crate::connectors::ConnectorError;

/// Kafka allows 4,096 to 16,384. Fewer would make the password cheap to guess from our proof.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1 << 20;

/// A way of logging in to Kafka.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// It sends the password as it is.
    Plain,
    /// SCRAM with SHA-256.
    ScramSha256,
    /// SCRAM with SHA-512.
    ScramSha512,
}

impl SaslMechanism {
    /// The strongest is first.
    pub(super) const ALL: [Self; 3] = [Self::ScramSha512, Self::ScramSha256, Self::Plain];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

pub(super) struct Login {
    user: String,
    password: String,
    allowed: Vec<SaslMechanism>,
    /// The one that has worked, which alone is tried from then on.
    proven: OnceLock<SaslMechanism>,
}

impl Login {
    pub fn new(user: String, password: String, only: Option<SaslMechanism>, is_tls: bool) -> Self {
        let is_allowed = |it: &SaslMechanism| match only {
            Some(only) => *it == only,
            None => is_tls || *it != SaslMechanism::Plain,
        };
        Self {
            user,
            password,
            allowed: SaslMechanism::ALL.into_iter().filter(is_allowed).collect(),
            proven: OnceLock::new(),
        }
    }

    /// Logs in, on a new connection for each mechanism, since a broker ends one after a refusal. It
    /// also gives how long the login lasts, if there is a limit.
    pub async fn log_in<Opening: Future<Output = Result<Connection, ConnectorError>>>(
        &self,
        address: &Address,
        open: impl Fn() -> Opening,
    ) -> Result<(Connection, Option<Duration>), ConnectorError> {
        let (mut refusal, mut offered) = (None, Vec::new());
        for &mechanism in self
            .proven
            .get()
            .map_or(&*self.allowed, std::slice::from_ref)
        {
            let mut connection = open().await?;
            let request = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
            let answer = connection.call(&request).await?;
            match ResponseError::try_from_code(answer.error_code) {
                Some(ResponseError::UnsupportedSaslMechanism) => {
                    offered = Vec::from_iter(answer.mechanisms.iter().map(ToString::to_string));
                    continue;
                }
                Some(ResponseError::IllegalSaslState) => {
                    let cause = format!("{address} takes no login at this port");
                    return Err(ConnectorError::Refused(cause));
                }
                _ => check(answer.error_code, address)?,
            }
            match self.prove(&mut connection, mechanism).await {
                Ok(lifetime) => {
                    self.proven.get_or_init(|| mechanism);
                    return Ok((connection, lifetime));
                }
                Err(cause @ ConnectorError::Refused(_)) => refusal = Some(cause),
                Err(cause) => return Err(cause),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            ConnectorError::Refused(format!(
                "{address} takes a login only by {}; name it in `sasl` if it is PLAIN or SCRAM",
                offered.join(" or ")
            ))
        }))
    }

    async fn prove(
        &self,
        connection: &mut Connection,
        mechanism: SaslMechanism,
    ) -> Result<Option<Duration>, ConnectorError> {
        let Self { user, password, .. } = self;
        let algorithms = match mechanism {
            SaslMechanism::Plain => {
                let (_, lifetime) = say(connection, format!("\0{user}\0{password}")).await?;
                return Ok(lifetime);
            }
            SaslMechanism::ScramSha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            SaslMechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let address = connection.address.clone();
        let impostor = || ConnectorError::Refused(format!("{address} failed its part of SCRAM"));
        let scram = Scram::new(user, Uuid::new_v4().simple().to_string(), algorithms);
        let (challenge, _) = say(connection, format!("n,,{}", scram.greeting)).await?;
        let (proof, expected) = scram.answer(password, &challenge).ok_or_else(impostor)?;
        let (signature, lifetime) = say(connection, proof).await?;
        (signature.split(',').next() == Some(&expected))
            .then_some(lifetime)
            .ok_or_else(impostor)
    }
}

async fn say(
    connection: &mut Connection,
    text: String,
) -> Result<(String, Option<Duration>), ConnectorError> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(text.into());
    let answer = connection.call(&request).await?;
    let address = &connection.address;
    check(
        answer.error_code,
        format_args!("{address} refused the user or the password"),
    )?;
    let lifetime = u64::try_from(answer.session_lifetime_ms).ok();
    Ok((
        String::from_utf8_lossy(&answer.auth_bytes).into(),
        lifetime.filter(|it| *it > 0).map(Duration::from_millis),
    ))
}

struct Scram {
    greeting: String,
    nonce: String,
    algorithms: (pbkdf2::Algorithm, hmac::Algorithm),
}

impl Scram {
    fn new(user: &str, nonce: String, algorithms: (pbkdf2::Algorithm, hmac::Algorithm)) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self {
            greeting: format!("n={user},r={nonce}"),
            nonce,
            algorithms,
        }
    }

    /// Our proof, and the signature that a broker which knows the password answers it with.
    fn answer(&self, password: &str, challenge: &str) -> Option<(String, String)> {
        let field = |name| challenge.split(',').find_map(|it| it.strip_prefix(name));
        let nonce = field("r=").filter(|it| it.starts_with(&self.nonce))?;
        let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok();
        let iterations = NonZeroU32::new(iterations.filter(|it| ITERATIONS.contains(it))?)?;

        let (derivation, signing) = self.algorithms;
        let hash = signing.digest_algorithm();
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(signing, key), text.as_ref());
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(
            derivation,
            iterations,
            &salt,
            password.as_ref(),
            &mut salted,
        );

        let unproven = format!("c=biws,r={nonce}");
        let dialogue = format!("{},{challenge},{unproven}", self.greeting);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(
            digest::digest(hash, client_key.as_ref()).as_ref(),
            &dialogue,
        );
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof = Vec::from_iter(pairs.map(|(key, signature)| key ^ signature));
        let expected = sign(sign(&salted, "Server Key").as_ref(), &dialogue);
        Some((
            format!("{unproven},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(expected)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scram_answers_no_challenge_that_is_weak_or_for_another_nonce() {
        let algorithms = (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256);
        let scram = Scram::new("a=,b", "ours".into(), algorithms);
        assert_eq!(scram.greeting, "n=a=3D=2Cb,r=ours");
        let answers = |challenge| scram.answer("password", challenge).is_some();
        assert!(answers("r=ourstheirs,s=c2FsdA==,i=4096"));
        assert!(!answers("r=ourstheirs,s=c2FsdA==,i=1"));
        assert!(!answers("r=theirs,s=c2FsdA==,i=4096"));
    }
}
