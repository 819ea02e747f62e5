//! The `call` step: sends each message to an HTTP endpoint, and goes on with the reply.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gatherer_actors::{Call, Code, Delivery, Nack, Refusal};
use serde::{Deserialize, Serialize};

use super::{Arrival, Arrivals, Departures, Home, Leaving, Outlet, Placement, Replies, Step};
use crate::connectors::{
    ConnectorError, HttpClient, HttpEndpoint, Outgoing, Sending, bytes_as_json,
};
use crate::expression::Expression;
use crate::message::{Message, Record};
use crate::options::{Setting, Table, suggest};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_CONCURRENCY: usize = 8;
const DEFAULT_BACKLOG: usize = 10_000;
const DEFAULT_REPLY_BYTES: usize = 1 << 20;
const CALL_FAILED: &str = "CALL_FAILED";
const UNKNOWN_ENDPOINT: &str = "UNKNOWN_ENDPOINT";

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    if let Some(durable) = table.peek("durable")
        && durable.as_scalar().and_then(|it| it.as_bool()) == Some(false)
    {
        durable.key_error("a `call` step cannot be kept in memory", None);
    }
    let timeout = table.read("timeout", Setting::duration);
    let endpoint = |table: &mut Table<'_>| {
        let mut settings = table.http_endpoint();
        let own = table.read("timeout", Setting::duration);
        settings.timeout = own.or(timeout).unwrap_or(settings.timeout);
        Endpoint {
            settings,
            client: OnceLock::new(),
        }
    };
    let (mut endpoints, mut choice) = (BTreeMap::new(), None);
    match table.get("endpoints") {
        Some(named) => {
            for entry in named.entries().into_iter().flatten() {
                if let Some(mut table) = entry.table() {
                    endpoints.insert(entry.name().to_owned(), endpoint(&mut table));
                    table.finish("an endpoint");
                }
            }
            choice = table.require("endpoint", |it| read_choice(it, &endpoints));
        }
        None => drop(endpoints.insert(String::new(), endpoint(table))),
    }
    Box::new(Arc::new(Calling {
        endpoints,
        choice,
        sending: table.sending(false),
        max_reply_bytes: (table.read("max_reply_bytes", Setting::limit))
            .unwrap_or(DEFAULT_REPLY_BYTES),
    }))
}

fn read_choice(setting: Setting<'_>, endpoints: &BTreeMap<String, Endpoint>) -> Option<Expression> {
    let choice = setting.expression()?;
    match choice.as_constant().map(|name| name.to_text()) {
        _ if endpoints.is_empty() => setting.error("`endpoints` has none to choose", None),
        Some(name) if !endpoints.contains_key(&*name) => {
            let help = suggest(&name, endpoints.keys().map(String::as_str));
            setting.error(format!("no endpoint is named `{name}`"), help)
        }
        _ => Some(choice),
    }
}

struct Calling {
    /// A step's only one has an empty name, and there is no choice.
    endpoints: BTreeMap<String, Endpoint>,
    choice: Option<Expression>,
    sending: Sending,
    max_reply_bytes: usize,
}

struct Endpoint {
    settings: HttpEndpoint,
    /// Made when it is needed, so that a flow can be checked without its secrets.
    client: OnceLock<Result<HttpClient, ConnectorError>>,
}

impl Endpoint {
    fn client(&self) -> Result<HttpClient, ConnectorError> {
        self.client.get_or_init(|| self.settings.client()).clone()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    endpoint: String,
    message: Message,
}

/// A message that is still to be sent, or is past that.
#[derive(Clone, Serialize, Deserialize)]
enum Progress {
    Chosen(Request),
    Left(Leaving),
}

impl Calling {
    fn choose(&self, arrival: &Arrival) -> Result<Request, Refusal> {
        let chosen = self
            .choice
            .as_ref()
            .map(|choice| choice.value(arrival.scope()));
        Ok(Request {
            endpoint: chosen
                .transpose()?
                .map_or_else(String::new, |it| it.to_text().into()),
            message: arrival.to_message(),
        })
    }

    /// An error is an attempt that is to be repeated.
    async fn call(&self, step: Arc<str>, request: Delivery<Request>) -> Result<Leaving, Nack> {
        let (name, message) = (&request.endpoint, request.message.clone());
        let failure = |code, cause| {
            Ok(Leaving(
                Outlet::FAILURE,
                request.message.clone().failed(code, cause),
            ))
        };
        let client = match self.endpoints.get(name).map(Endpoint::client) {
            Some(Ok(client)) => client,
            Some(Err(cause)) => return failure(Code::AggregatorConfig.as_str(), cause.to_string()),
            None => return Ok(unknown_endpoint(message, name)),
        };
        // A message keeps its id from step to step, and two steps may call one service.
        let id = format!("{}:{step}", message.id);
        let outgoing = if self.sending.is_record {
            let outlet = Outlet::DONE.name.into();
            Outgoing::record(&Record {
                step,
                outlet,
                message,
            })
        } else {
            Outgoing::body(message)
        };
        let outgoing = outgoing.with_id(id).as_repeat(request.is_repeat());
        let attempts = self.sending.attempts;
        let error = match client.call(outgoing, self.max_reply_bytes).await {
            Ok(body) => {
                let message = request.message.clone();
                return Ok(Leaving(Outlet::DONE, Message { body, ..message }));
            }
            Err(error) => error,
        };
        if let Some(pause) = error.retry_after.filter(|_| attempts.is_none()) {
            return Err(Nack::unavailable(error).after(pause));
        }
        if error.is_transient && request.attempt() < attempts.unwrap_or(DEFAULT_ATTEMPTS) {
            return Err(error.into());
        }
        let mut message = request.message.clone().failed(CALL_FAILED, error.cause);
        if let Some(reply) = error.unreadable {
            message.headers = message.headers.with_member("reply", bytes_as_json(&reply));
        }
        Ok(Leaving(Outlet::FAILURE, message))
    }
}

fn unknown_endpoint(message: Message, name: &str) -> Leaving {
    let cause = format!("no endpoint is named `{name:.60}`");
    Leaving(Outlet::FAILURE, message.failed(UNKNOWN_ENDPOINT, cause))
}

impl Step for Arc<Calling> {
    fn home(&self) -> Home {
        let sending = self.sending.clone();
        Home::InOrder(Arc::new(move |message| match sending.concurrency {
            Some(1) => Some(String::new()),
            _ => sending.key_of(message),
        }))
    }

    fn outlets(&self) -> Vec<Outlet> {
        vec![Outlet::DONE, Outlet::FAILURE]
    }

    fn open(&self) -> Result<bool, ConnectorError> {
        (self.endpoints.values()).try_for_each(|endpoint| endpoint.client().map(drop))?;
        Ok(true)
    }

    fn answered_by(&self, replies: &Arc<Replies>) -> Option<Box<dyn Step>> {
        let (calling, replies) = (self.clone(), replies.clone());
        Some(Box::new(Answered { calling, replies }))
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let (chooser, caller, name) =
            (self.clone(), self.clone(), Arc::<str>::from(placement.name));
        let order = self.sending.clone();
        let timeouts = self.endpoints.values().map(|it| it.settings.timeout);
        let call = Call::new(placement.name, move |request| {
            let (caller, name) = (caller.clone(), name.clone());
            async move { caller.call(name, request).await }
        })
        .retry(self.sending.retry(DEFAULT_ATTEMPTS))
        .slow_after(timeouts.max().unwrap_or_default())
        .ordered_by(move |Request { message, .. }: &Request| {
            // The parts of one whole are rejoined by their index, and are split to be called at once.
            let part = message.sequence.as_ref().and_then(|it| it.index);
            let part = part.filter(|_| order.order_key.is_none());
            Some((order.key_of(message)?, part))
        })
        .concurrency(self.sending.concurrency.unwrap_or(DEFAULT_CONCURRENCY))
        .backlog(self.sending.backlog.unwrap_or(DEFAULT_BACKLOG));
        chain
            .map(move |arrival| match chooser.choose(arrival) {
                Ok(request) => Progress::Chosen(request),
                Err(refusal) => Progress::Left(Leaving::failed(arrival.to_message(), refusal)),
            })
            .branch(
                |progress| match progress {
                    Progress::Chosen(request) => Some(request.clone()),
                    Progress::Left(_) => None,
                },
                |requests| requests.call(call).map(|it| Progress::Left(it.clone())),
            )
            .flat_map(|progress| match progress {
                Progress::Left(leaving) => Some(leaving.clone()),
                Progress::Chosen(_) => None,
            })
    }
}

/// A `call` step that sends nothing, and has each reply at once.
#[derive(Clone)]
struct Answered {
    calling: Arc<Calling>,
    replies: Arc<Replies>,
}

impl Step for Answered {
    fn outlets(&self) -> Vec<Outlet> {
        self.calling.outlets()
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let (Self { calling, replies }, step) = (self.clone(), placement.name.to_owned());
        chain.map(move |arrival| {
            let Request { endpoint, message } = match calling.choose(arrival) {
                Ok(request) => request,
                Err(refusal) => return Leaving::failed(arrival.to_message(), refusal),
            };
            if !calling.endpoints.contains_key(&endpoint) {
                return unknown_endpoint(message, &endpoint);
            }
            match replies.answer(&step, &endpoint, arrival) {
                Ok(body) => Leaving(Outlet::DONE, Message { body, ..message }),
                Err(cause) => Leaving(Outlet::FAILURE, message.failed(CALL_FAILED, cause)),
            }
        })
    }
}
