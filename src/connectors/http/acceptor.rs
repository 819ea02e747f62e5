//! Accepts connections for the HTTP input and the console, and bounds how many stay, and how long.
//!
//! Each connection takes a file descriptor, and the store stops when there are none. So at its cap
//! a server closes the connection that has kept it waiting longest, and never one that it is
//! working for.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use futures_util::{StreamExt, stream};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::TlsAcceptor;

/// For the TLS handshake and the head of the first request.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// For the next request, or the next piece of a body. Load balancers reuse a connection for 60 s.
const SILENCE: Duration = Duration::from_secs(75);
/// A connection that has waited less is not closed to make room: its request may be on its way.
const FAIR_WAIT: Duration = Duration::from_millis(250);
const MOST_CONNECTIONS: usize = 4096;

/// How much of the process's file descriptors a server may take.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Share {
    Half = 2,
    Eighth = 8,
}

#[derive(Debug)]
pub(crate) struct Acceptor {
    pub listener: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
    pub share: Share,
}

type Open = HashMap<Id, (Activity, AbortHandle)>;

impl Acceptor {
    /// Serves until `stop` is done and the requests under way are answered. Dropping the future
    /// closes every connection.
    pub async fn serve(self, router: Router, stop: impl Future<Output = ()>) {
        let cap = (descriptor_limit() / self.share as usize).clamp(1, MOST_CONNECTIONS);
        let (mut tasks, mut open) = (JoinSet::new(), Open::new());
        let (stopping, mut stop) = (watch::Sender::new(false), pin!(stop));
        let mut next = None;
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(ended) = tasks.join_next_with_id() => {
                    open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                accepted = self.listener.accept(), if next.is_none() => match accepted {
                    Ok((stream, _)) => next = Some(stream),
                    Err(cause) => pause_after(&cause).await,
                },
                () = close_longest_waiting(&open), if next.is_some() => {}
            }
            if open.len() < cap
                && let Some(stream) = next.take()
            {
                let connection = Connection {
                    router: router.clone(),
                    activity: Activity::default(),
                    stopping: stopping.subscribe(),
                };
                let activity = connection.activity.clone();
                activity.wait(FIRST_REQUEST);
                let task = tasks.spawn(connection.run(stream, self.tls.clone()));
                open.insert(task.id(), (activity, task));
            }
        }
        drop((self.listener, next));
        stopping.send_replace(true);
        while tasks.join_next().await.is_some() {}
    }
}

/// Never ends: the closed connection's task does.
async fn close_longest_waiting(open: &Open) {
    loop {
        let waiting = open.values();
        let waiting = waiting.filter_map(|(activity, task)| Some((activity.get()?.since, task)));
        match waiting.min_by_key(|(since, _)| *since) {
            Some((since, task)) if since.elapsed() >= FAIR_WAIT => task.abort(),
            _ => {}
        }
        sleep(FAIR_WAIT / 10).await;
    }
}

async fn pause_after(cause: &io::Error) {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset};

    if !matches!(cause.kind(), ConnectionAborted | ConnectionReset) {
        tracing::warn!(%cause, "cannot accept a connection");
        sleep(Duration::from_secs(1)).await;
    }
}

fn descriptor_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

/// How long a connection has waited for its peer. It has no wait while its request is worked on.
#[derive(Clone, Default)]
struct Activity(Arc<Mutex<Option<Wait>>>);

#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    limit: Duration,
}

impl Activity {
    fn get(&self) -> Option<Wait> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, wait: Option<Wait>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = wait;
    }

    fn wait(&self, limit: Duration) {
        let since = Instant::now();
        self.set(Some(Wait { since, limit }));
    }

    async fn time_out(&self) {
        loop {
            match self.get().map(|wait| wait.since + wait.limit) {
                Some(deadline) if deadline <= Instant::now() => return,
                Some(deadline) => sleep_until(deadline).await,
                None => sleep(SILENCE).await,
            }
        }
    }

    /// The wait for a request lasts until the end of its body, and starts again with each piece.
    fn watch(&self, body: Incoming) -> Body {
        if body.is_end_stream() {
            self.set(None);
            return Body::empty();
        }
        self.wait(SILENCE);
        let (activity, mut pieces) = (self.clone(), Body::new(body).into_data_stream());
        Body::from_stream(stream::poll_fn(move |context| {
            let piece = pieces.poll_next_unpin(context);
            match piece {
                Poll::Ready(Some(_)) => activity.wait(SILENCE),
                Poll::Ready(None) => activity.set(None),
                Poll::Pending => {}
            }
            piece
        }))
    }
}

struct Connection {
    router: Router,
    activity: Activity,
    stopping: watch::Receiver<bool>,
}

impl Connection {
    async fn run(self, stream: TcpStream, tls: Option<Arc<ServerConfig>>) {
        let _ = stream.set_nodelay(true);
        let serving = async {
            let Some(tls) = tls else {
                return self.serve(stream).await;
            };
            match TlsAcceptor::from(tls).accept(stream).await {
                Ok(stream) => self.serve(stream).await,
                Err(cause) => tracing::debug!(%cause, "a TLS handshake failed"),
            }
        };
        tokio::select! {
            // A request that has come is answered, even if this thread was late to look.
            biased;
            () = serving => {}
            () = self.activity.time_out() => {}
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let (router, activity) = (self.router.clone(), self.activity.clone());
        let router = TowerToHyperService::new(router);
        let answer = service_fn(move |request: Request<Incoming>| {
            let answering = router.call(request.map(|body| activity.watch(body)));
            let activity = activity.clone();
            async move { answering.await.inspect(|_| activity.wait(SILENCE)) }
        });
        let mut serving =
            pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
        let mut stopping = self.stopping.clone();
        tokio::select! {
            _ = &mut serving => return,
            _ = stopping.wait_for(|is_stopping| *is_stopping) => {}
        }
        serving.as_mut().graceful_shutdown();
        let _ = serving.await;
    }
}
