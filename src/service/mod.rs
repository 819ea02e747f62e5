//! A chain's [`Controls`] over HTTP: metrics, health, a JSON API and a console.

mod api;
mod client;
mod guard;
mod metrics;
mod notice;
mod page;
mod refusal;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use tokio::sync::oneshot;

use self::api::Served;
pub use self::client::Client;
use self::guard::Guard;
pub use self::metrics::metrics;
use self::notice::Notice;
use crate::connectors::{Acceptor, Share};
use crate::connectors::{Secret, Tls};
use crate::operator::Controls;

/// A server for one chain's operators. It runs on a thread of its own until it is dropped.
///
/// It is healthy from the start, and ready once it has been given its controls.
///
/// ```
/// use gatherer::operator::{Controls, Operator};
/// use gatherer::service::{Client, Service};
/// use gatherer::{Aggregator, Engine};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let service = Service::listen("127.0.0.1:0".parse()?, None)?;
/// let engine = Engine::in_memory();
/// let orders = Aggregator::groups("orders", |order: &u32| *order).max_size(2).start(&engine).await?;
/// service.attach(Operator::new(&orders));
///
/// orders.send(7).await?;
/// let status = Client::new(&service.url(), None)?.status().await?;
/// assert_eq!(status.steps[0].open_groups, 1);
/// # Ok(()) }
/// ```
pub struct Service<C> {
    address: SocketAddr,
    /// The SHA-256 of its certificate, if it speaks TLS.
    pin: Option<String>,
    served: Arc<Served<C>>,
    notice: Option<Notice>,
    _stop: oneshot::Sender<()>,
}

impl<C: Controls + 'static> Service<C> {
    /// Listens at `address`. With a token, all but the health checks and the empty page need it
    /// as a bearer token. An address that is not loopback needs one.
    pub fn listen(address: SocketAddr, token: Option<Secret>) -> io::Result<Self> {
        Self::listen_with_tls(address, token, &Tls::default())
    }

    /// As [`listen`](Self::listen), and over TLS if `tls` has an identity.
    pub fn listen_with_tls(
        address: SocketAddr,
        token: Option<Secret>,
        tls: &Tls,
    ) -> io::Result<Self> {
        let guard = Guard::new(address, token)?;
        let pin = tls.pin().map_err(io::Error::other)?;
        let tls = tls.server_config().map_err(io::Error::other)?;
        let listener = TcpListener::bind(address).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen at {address}: {cause}"))
        })?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let served = Arc::new(Served {
            controls: OnceLock::new(),
            is_willing: OnceLock::new(),
            is_connected: OnceLock::new(),
        });
        let router = api::router(Arc::clone(&served), guard);
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let serve = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build()?.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                let _ = report.send(());
                let share = Share::Eighth;
                let acceptor = Acceptor {
                    listener,
                    tls,
                    share,
                };
                tokio::select! {
                    () = acceptor.serve(router, std::future::pending()) => Ok(()),
                    _ = stopped => Ok(()),
                }
            })
        };
        let thread = std::thread::Builder::new().name("gatherer-service".into());
        let thread = thread.spawn(serve)?;
        if started.recv().is_err() {
            let cause = thread.join().ok().and_then(Result::err);
            return Err(cause.unwrap_or_else(|| io::Error::other("the service did not start")));
        }
        Ok(Self {
            address,
            pin,
            served,
            notice: None,
            _stop: stop,
        })
    }

    /// Gives it what to serve. Only the first call counts.
    pub fn attach(&self, controls: C) {
        let _ = self.served.controls.set(controls);
    }

    /// Makes it unready whenever `condition` is false, as while draining. Only the first call counts.
    pub fn ready_while(&self, condition: impl Fn() -> bool + Send + Sync + 'static) {
        let _ = self.served.is_willing.set(Box::new(condition));
    }

    /// Makes it unready whenever `condition` is false, and gives the input as the reason. Only the
    /// first call counts.
    pub fn connected_while(&self, condition: impl Fn() -> bool + Send + Sync + 'static) {
        let _ = self.served.is_connected.set(Box::new(condition));
    }

    /// Leaves its URL in the state directory that this process's engine has open, for
    /// [`Client::holding`].
    pub fn announce(&mut self, directory: impl AsRef<Path>) -> io::Result<()> {
        self.notice = None;
        // Its certificate is for a public name, and not for the address that this machine uses.
        let pin = self.pin.as_ref().map(|pin| format!("#sha256={pin}"));
        let url = self.url() + &pin.unwrap_or_default();
        self.notice = Some(Notice::post(directory.as_ref(), &url)?);
        Ok(())
    }

    /// Where this machine reaches it, with the port that it got.
    pub fn url(&self) -> String {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        let scheme = if self.pin.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", SocketAddr::new(ip, self.address.port()))
    }
}

impl<C> fmt::Debug for Service<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.address).finish()
    }
}
