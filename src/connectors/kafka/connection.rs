//! One connection to a broker, with one request under way at a time.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::requests::Request;
use crate::connectors::ConnectorError;
use crate::connectors::common::error::is_certificate_failure;

/// Past this, a length is taken for the start of another protocol's answer.
const LONGEST_ANSWER: u32 = 256 << 20;
/// The first byte of a TLS alert.
const TLS_ALERT: u8 = 21;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// After an error or a cancelled call it must not be used again.
pub(super) struct Connection {
    pub address: Address,
    stream: Box<dyn Stream>,
    offered: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Connection {
    pub async fn open(
        address: &Address,
        tls: Option<&TlsConnector>,
    ) -> Result<Self, ConnectorError> {
        let connected = async {
            let socket = TcpStream::connect((&*address.host, address.port)).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = tls else {
                return Ok(Box::new(socket) as Box<dyn Stream>);
            };
            let name = ServerName::try_from(address.host.to_string()).map_err(io::Error::other)?;
            Ok(Box::new(tls.connect(name, socket).await?))
        };
        let mut connection = Self {
            address: address.clone(),
            stream: connected.await.map_err(|it| broken(address, &it))?,
            offered: Vec::new(),
            correlation_id: 0,
        };
        let answer = connection
            .call_at(&ApiVersionsRequest::default(), 0)
            .await?;
        check(answer.error_code, address)?;
        connection.offered = answer.api_keys;
        Ok(connection)
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ConnectorError> {
        let version = self.version_of::<R>()?;
        self.call_at(request, version).await
    }

    fn version_of<R: Request>(&self) -> Result<i16, ConnectorError> {
        let offered = self.offered.iter().find(|it| it.api_key == R::KEY as i16);
        let offered = offered.map(|it| it.min_version..=it.max_version);
        let common = offered.and_then(|offered| R::VERSIONS.rev().find(|it| offered.contains(it)));
        common.ok_or_else(|| {
            ConnectorError::Refused(format!(
                "{} has no version of the request {:?} that we have; it must be 2.7 or later",
                self.address,
                R::KEY
            ))
        })
    }

    async fn call_at<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ConnectorError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(StrBytes::from_static_str("gatherer")));
        let mut frame = BytesMut::new();
        frame.put_u32(0);
        (header.encode(&mut frame, R::header_version(version)))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|it| ConnectorError::Setting(format!("cannot write a request: {it}")))?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());

        let mut answer = self.exchange(&frame).await?.freeze();
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version));
        match header {
            Ok(header) if header.correlation_id == self.correlation_id => {
                R::Response::decode(&mut answer, version).map_err(|it| self.garbled(&it))
            }
            Ok(_) => Err(self.garbled(&"it is for another request")),
            Err(cause) => Err(self.garbled(&cause)),
        }
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<BytesMut, ConnectorError> {
        let (stream, address) = (&mut self.stream, &self.address);
        let broken = |cause| broken(address, &cause);
        stream.write_all(frame).await.map_err(broken)?;
        stream.flush().await.map_err(broken)?;
        let length = stream.read_u32().await.map_err(broken)?;
        if length > LONGEST_ANSWER {
            return Err(ConnectorError::Refused(match length.to_be_bytes() {
                [TLS_ALERT, ..] => format!("{address} needs TLS: start its address with tls://"),
                _ => format!("{address} does not answer as a Kafka broker does"),
            }));
        }
        let (mut answer, mut rest) = (
            BytesMut::with_capacity(length as usize),
            stream.take(length.into()),
        );
        while answer.len() < length as usize {
            if rest.read_buf(&mut answer).await.map_err(broken)? == 0 {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(answer)
    }

    fn garbled(&self, cause: &dyn Display) -> ConnectorError {
        let address = &self.address;
        ConnectorError::Unavailable(format!("{address}: its answer cannot be read: {cause}"))
    }
}

fn broken(address: &Address, cause: &io::Error) -> ConnectorError {
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        return ConnectorError::Unavailable(format!(
            "{address} closed the connection, as it does when it stops, or when it expects a login \
             or another setting of TLS"
        ));
    }
    ConnectorError::at(&address.to_string(), cause, is_certificate_failure(cause))
}

/// Turns a broker's error code into an error about `subject`.
pub(super) fn check(code: i16, subject: impl Display) -> Result<(), ConnectorError> {
    let Some(error) = ResponseError::try_from_code(code) else {
        return Ok(());
    };
    let text = format!("{subject}: {error}");
    Err(match error.is_retriable() {
        true => ConnectorError::Unavailable(text),
        false => ConnectorError::Refused(text),
    })
}
