//! A client for the HTTP input, and an endpoint for outputs and calls.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::certificates::Certificates;
use super::{PATIENCE, wait_until};

/// A request or a response.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Its first line, less the protocol.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Exchange {
    pub fn read(stream: impl Read) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = (&mut reader).lines();
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let headers: BTreeMap<_, _> = (lines.map_while(Result::ok))
            .map_while(|it| {
                it.split_once(':')
                    .map(|(a, b)| (a.to_lowercase(), b.trim().to_owned()))
            })
            .collect();
        let length = headers
            .get("content-length")
            .map_or(0, |it| it.parse().unwrap());
        Ok(Self {
            line: line.replace("HTTP/1.1", "").trim().into(),
            headers,
            body: io::read_to_string(reader.take(length))?,
        })
    }

    pub fn status(&self) -> u16 {
        self.line[..3].parse().unwrap()
    }

    /// The body of a response that must have succeeded.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        assert_eq!(self.status(), 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Connects, and sends the head of a request whose body has `length` bytes.
pub fn begin(address: &str, line: &str, headers: &[&str], length: usize) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true)?;
    let mut headers: String = headers.iter().map(|it| format!("{it}\r\n")).collect();
    if !headers.contains("Host: ") {
        headers += &format!("Host: {address}\r\n");
    }
    let head = format!("{line} HTTP/1.1\r\ncontent-length: {length}\r\n");
    stream.write_all(format!("{head}{headers}\r\n").as_bytes())?;
    Ok(stream)
}

pub fn request(address: &str, line: &str, headers: &[&str], body: &str) -> io::Result<Exchange> {
    send(address, line, headers, body.as_bytes())
}

pub fn send(address: &str, line: &str, headers: &[&str], body: &[u8]) -> io::Result<Exchange> {
    let mut stream = begin(address, line, headers, body.len())?;
    stream.write_all(body)?;
    Exchange::read(stream)
}

pub fn get(address: &str, path: &str) -> Exchange {
    request(address, &format!("GET {path}"), &[], "").unwrap()
}

pub fn post(address: &str, headers: &[&str], body: &str) -> Exchange {
    request(address, "POST /", headers, body).unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A status and a body.
pub type Answer = (u16, String);
/// A status, lines of headers that each end in CRLF, and a body.
pub type FullAnswer = (u16, String, Vec<u8>);

/// A server on loopback that notes each request, and answers it on a thread of its own.
pub struct Endpoint {
    pub url: String,
    requests: Arc<Mutex<Vec<Exchange>>>,
}

impl Endpoint {
    pub fn start(answer: impl Fn(&Exchange) -> Answer + Send + Sync + 'static) -> Self {
        Self::with_headers(move |request| {
            let (status, body) = answer(request);
            (status, String::new(), body.into())
        })
    }

    pub fn with_headers(answer: impl Fn(&Exchange) -> FullAnswer + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    pub fn over_tls(certificates: &Certificates) -> Self {
        let chain = CertificateDer::from_pem_file(certificates.path("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
        #[allow(deprecated, reason = "it is the provider that the connectors use")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth();
        let config = config.with_single_cert(vec![chain], key).unwrap();
        Self::serve(Some(config.into()), |_| {
            (200, String::new(), "\"safe\"".into())
        })
    }

    fn serve(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Exchange) -> FullAnswer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let noted = requests.clone();
        let answer = Arc::new(move |request: Exchange| {
            noted.lock().unwrap().push(request.clone());
            answer(&request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), answer.clone());
                thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(tls) => respond(StreamOwned::new(tls.unwrap(), stream), &*answer),
                    None => respond(stream, &*answer),
                });
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Exchange> {
        self.requests.lock().unwrap().clone()
    }

    /// Waits for at least this many requests.
    #[track_caller]
    pub fn gets(&self, count: usize) -> Vec<Exchange> {
        wait_until("the endpoint has its requests", || {
            self.requests().len() >= count
        });
        self.requests()
    }
}

fn respond(
    mut stream: impl Read + Write,
    answer: &dyn Fn(Exchange) -> FullAnswer,
) -> io::Result<()> {
    let (status, headers, body) = answer(Exchange::read(&mut stream)?);
    let head = format!(
        "HTTP/1.1 {status} \r\n{headers}connection: close\r\ncontent-length: {}",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), b"\r\n\r\n", &body].concat())?;
    stream.flush()
}

/// Holds an endpoint's answers back until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<std::sync::OnceLock<()>>);

impl Gate {
    pub fn open(&self) {
        let _ = self.0.set(());
    }

    /// An endpoint that answers with the request's body, once this is open.
    pub fn endpoint(&self) -> Endpoint {
        let gate = self.clone();
        Endpoint::start(move |request| {
            gate.0.wait();
            (200, request.body.clone())
        })
    }
}
