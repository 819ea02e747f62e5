//! The idempotent validator: of the items with one id, only the first passes.

mod handle;
mod stage;

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::handle::{Claim, ValidatorHandle};
use self::stage::ValidatorStage;
use crate::aggregator::Selector;
use crate::chain::{Refuse, Refuser};
use crate::expiring::ids::{Id, Identify};
use crate::{Chain, Data, Engine, Error, Listener, Refused, Selected, Time};

/// A hash of a payload, to recognise it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Digest {
    /// MD5. Someone who chooses the payloads can make two collide.
    Md5,
    /// SHA-1. Someone who chooses the payloads can make two collide.
    Sha1,
    /// SHA-256.
    Sha256,
}

impl Digest {
    /// The hash of `bytes`, in lower-case hex.
    pub fn hex(self, bytes: impl AsRef<[u8]>) -> String {
        fn hex_of<D: sha2::Digest>(bytes: &[u8]) -> String {
            D::digest(bytes)
                .iter()
                .fold(String::with_capacity(64), |mut hex, byte| {
                    let _ = write!(hex, "{byte:02x}");
                    hex
                })
        }
        match self {
            Self::Md5 => hex_of::<md5::Md5>(bytes.as_ref()),
            Self::Sha1 => hex_of::<sha1::Sha1>(bytes.as_ref()),
            Self::Sha256 => hex_of::<sha2::Sha256>(bytes.as_ref()),
        }
    }
}

/// Lets the first item with each id pass, and refuses the others as duplicates.
///
/// In a [`Chain`], an id is marked in the commit that stores what its item caused. For work
/// outside the engine, [`claim`](ValidatorHandle::claim) the id, and confirm it once the work is done.
///
/// ```
/// # use gatherer_actors::{Code, Engine, Validator};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let payments = Validator::new("payments", |id: &String| id.clone()).start(&engine).await?;
///
/// let claim = payments.claim("p-7".into()).await?;
/// // Charge the card. If that fails, or the process dies, a retry passes.
/// claim.confirm().await?;
///
/// let resend = payments.claim("p-7".into()).await;
/// assert_eq!(resend.unwrap_err().code(), Code::DuplicateMessage);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Validator<T> {
    name: String,
    id_of: Selector<T, String>,
    time_of: Option<Selector<T, Time>>,
    settings: Settings,
    listeners: Vec<Listener<T>>,
}

struct Settings {
    prefix: String,
    ttl: Duration,
    max_entries: usize,
    store: Option<String>,
    in_memory: bool,
}

impl<T: Data> Validator<T> {
    /// Recognises an item by the id that `id` gives. One with none, or a blank one, is refused.
    pub fn new<S: Selected<String>>(
        name: impl Into<String>,
        id: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        let settings = Settings {
            prefix: String::new(),
            ttl: Duration::from_secs(300),
            max_entries: usize::MAX,
            store: None,
            in_memory: false,
        };
        let id_of = Box::new(move |item: &T| id(item).selected());
        Self {
            name: name.into(),
            id_of,
            time_of: None,
            settings,
            listeners: Vec::new(),
        }
    }

    /// Recognises an item by a hash of its payload.
    pub fn by_hash(
        name: impl Into<String>,
        digest: Digest,
        payload: impl Fn(&T) -> &[u8] + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, move |item| digest.hex(payload(item)))
    }

    /// How long an id is remembered from its first sight; 5 minutes by default. A duplicate does
    /// not renew it. `Duration::MAX` is for ever.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// Measures the [`ttl`](Self::ttl) between the times at which two items happened, and not between
    /// their arrivals, as a [replay](Chain::replay) of items that are out of order needs. An id is
    /// still remembered for the `ttl` on the clock. An item with no time happened when it arrived.
    pub fn own_time<S: Selected<Time>>(
        mut self,
        time: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Self {
        self.time_of = Some(Box::new(move |item| time(item).selected()));
        self
    }

    /// Remembers this many ids at most. The oldest goes first; in a shared store, whoever saw it.
    pub fn max_entries(mut self, ids: usize) -> Self {
        self.settings.max_entries = ids;
        self
    }

    /// Shares ids with every validator on the engine that names this store. Those take turns, each
    /// up to its commit, so a private store is faster.
    pub fn store(mut self, name: impl Into<String>) -> Self {
        self.settings.store = Some(name.into());
        self
    }

    /// Keeps its ids apart from those under other prefixes in the same store.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// Keeps the ids in memory, even on an engine that has a store.
    pub fn in_memory(mut self) -> Self {
        self.settings.in_memory = true;
        self
    }

    /// When it runs alone, delivers the items that are sent and pass to this listener.
    pub fn listener(mut self, listener: Listener<T>) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Loads its ids and starts its actor.
    pub async fn start(mut self, engine: &Engine) -> Result<ValidatorHandle<T>, Error> {
        let mut chain = Chain::new(&self.name);
        chain.draft.settings.in_memory = self.settings.in_memory;
        chain.draft.results_optional = true;
        let listeners = std::mem::take(&mut self.listeners);
        let (chain, refuser, identify) = chain.validate(self);
        let step = refuser.step.clone();
        let chain = listeners
            .into_iter()
            .fold(chain.then(Refuse(refuser)), Chain::listener);
        Ok(ValidatorHandle::new(
            chain.start(engine).await?,
            step,
            identify,
        ))
    }
}

impl<T> fmt::Debug for Validator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validator")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

type Verdict<T> = Result<T, Refused<T>>;

/// An item and the time on the clock. It is stored as the item alone, so a dead letter is one too.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Arrived<T> {
    item: T,
    #[serde(skip)]
    now: Option<Time>,
}

impl<In: 'static, T: Data> Chain<In, T> {
    /// Adds a validator. An id stays seen when a later step refuses its item.
    pub fn dedupe(self, validator: Validator<T>) -> Self {
        let (chain, refuser, _) = self.validate(validator);
        chain.then(Refuse(refuser))
    }

    /// Adds a validator, and passes on its refusals too, for the next steps to route.
    pub fn dedupe_outcomes(self, validator: Validator<T>) -> Chain<In, Result<T, Refused<T>>> {
        self.validate(validator).0
    }

    fn validate(
        mut self,
        validator: Validator<T>,
    ) -> (Chain<In, Verdict<T>>, Refuser, Identify<T>) {
        let Validator {
            name,
            id_of,
            time_of,
            settings,
            listeners,
        } = validator;
        let refuser = self.draft.named_step(&name);
        let rules = [
            (settings.ttl.is_zero(), "`ttl` must be positive"),
            (settings.max_entries == 0, "`max_entries` must be positive"),
            (
                settings.store.as_deref() == Some(""),
                "the store's name is empty",
            ),
            (
                !listeners.is_empty(),
                "in a chain, listeners go on the chain",
            ),
        ];
        self.draft.report_broken(&name, rules);
        if let Some(store) = &settings.store {
            self.draft.settings.one_at_a_time |= self.draft.id_stores.contains(store);
            self.draft.id_stores.push(store.clone());
        }
        let prefix = settings.prefix.clone();
        let identify: Identify<T> = Arc::new(move |item| Id::of(&prefix, id_of(item)?));
        let ttl = settings.ttl;
        let Some(time_of) = time_of.filter(|_| Time::EPOCH + ttl != Time::NEVER) else {
            let stage = ValidatorStage::new(refuser.clone(), identify.clone(), settings);
            return (self.then(stage), refuser, identify);
        };
        let sighting = Arc::new(move |item: &T, now: Option<Time>| {
            let id = identify(item)?;
            let time = time_of(item)?.or(now);
            Ok(time.map_or(id, |time| id.at(time, now.unwrap_or(time), ttl)))
        });
        let of_arrival = Arc::clone(&sighting);
        let of_arrival = Arc::new(move |it: &Arrived<T>| of_arrival(&it.item, it.now));
        let arrivals = self.map_at(|item, now| Arrived {
            item: item.clone(),
            now: Some(now),
        });
        let verdicts = arrivals
            .then(ValidatorStage::new(refuser.clone(), of_arrival, settings))
            .map(|verdict: &Verdict<Arrived<T>>| match verdict {
                Ok(arrived) => Ok(arrived.item.clone()),
                Err(refused) => Err(Refused {
                    item: refused.item.item.clone(),
                    refusal: refused.refusal.clone(),
                }),
            });
        (
            verdicts,
            refuser,
            Arc::new(move |item| sighting(item, None)),
        )
    }
}
