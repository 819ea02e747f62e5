//! The controls of a chain in a state directory.

use std::future::ready;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::decoder::ViewDecoder;
use super::groups::{self, Picked, Selection};
use super::{
    Action, ControlError, Controls, Effect, GroupFilter, GroupView, LetterFilter, LetterView,
    Operator, Status, check_step, letters,
};
use crate::flow::{Addressed, Flow, Intake};
use crate::store::{LmdbStore, Store};
use crate::{Engine, Error, Inspector, Listener, ManualClock, OpenGroup, Sink, Time, Written};

/// A chain's description, if it is a flow.
#[derive(Serialize, Deserialize)]
struct Remembered {
    path: String,
    flow: String,
}

/// Stores a copy of the flow's text with the chain that runs it, for a [`StateDirectory`].
pub async fn remember(engine: &Engine, chain: &str, flow: &Flow) -> Result<(), Error> {
    let source = flow.source();
    let path = std::path::absolute(&source.path);
    let remembered = Remembered {
        path: path.map_or(source.path.clone(), |path| path.display().to_string()),
        flow: source.text.clone(),
    };
    let text = serde_json::json!(remembered).to_string();
    engine.describe(chain, &text).await
}

/// The [`Controls`] of a stored chain. They block the calling thread while they read.
///
/// Reads work while another process runs on the directory; actions need it free. An action on a
/// flow that the store [`remember`]s happens at once, with every timer held, and what it releases
/// waits in the store for the outputs. Other actions are queued for the chain's next start.
///
/// ```
/// use gatherer::operator::{Action, Controls, GroupFilter, StateDirectory};
/// use gatherer::{Aggregator, Engine};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let state = tempfile::tempdir()?;
/// let engine = Engine::open(&state)?;
/// let orders = Aggregator::groups("orders", |order: &u32| *order).max_size(2).start(&engine).await?;
/// orders.send(7).await?;
/// engine.shutdown().await?;
///
/// let stored = StateDirectory::open(&state, None)?;
/// let group = stored.groups(GroupFilter::default()).await?[0].id;
/// assert!(stored.act(Action::Release { group }).await?.queued);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct StateDirectory {
    directory: PathBuf,
    chain: String,
    flow: Option<Flow>,
    decoder: ViewDecoder,
}

impl StateDirectory {
    /// The chain of this name in `directory`, or else its only one.
    pub fn open(directory: impl AsRef<Path>, chain: Option<&str>) -> Result<Self, ControlError> {
        let store = Inspector::open(&directory)?;
        let chain = choose(store.chains(), chain)?;
        let flow = store.description(&chain)?.as_deref().and_then(recall);
        Ok(Self {
            directory: directory.as_ref().into(),
            decoder: flow.as_ref().map(ViewDecoder::of).unwrap_or_default(),
            chain,
            flow,
        })
    }

    fn read<V>(&self, look: impl FnOnce(&Inspector, &str) -> Result<V, Error>) -> Result<V, Error> {
        look(&Inspector::open(&self.directory)?, &self.chain)
    }

    fn find(&self, store: &Inspector, id: Uuid) -> Result<OpenGroup, ControlError> {
        (store.group(&self.chain, id)?).ok_or_else(|| ControlError::no_group(id))
    }

    /// Starts the flow with no output open, on a clock that stands before its first deadline.
    async fn hold(
        &self,
        flow: &Flow,
        store: impl Store,
    ) -> Result<Operator<Intake, Addressed>, Error> {
        let clock = ManualClock::new(Time::EPOCH);
        let engine = Engine::builder().clock(&clock).store(store);
        let (groups, is_replay) = {
            let store = engine.inspect()?;
            let groups = store.open_groups(&self.chain, usize::MAX)?;
            (groups, store.replay_time(&self.chain)?.is_some())
        };
        let deadlines = groups.into_iter().filter_map(|group| group.deadline);
        let before = deadlines.map(|deadline| Time::from_millis(deadline.as_millis() - 1));
        let now = before.fold(chrono::Utc::now().into(), Time::min);
        clock.advance(now.since(Time::EPOCH));

        let (mut chain, tally) = flow.chain_in_mode(&self.chain, is_replay);
        for output in flow.outputs().iter().rev() {
            chain = output.attach(chain, Listener::sink(output.listener_name(), Closed));
        }
        let handle = chain.start(&engine).await?;
        Ok(Operator::of_flow(flow, &handle, &tally))
    }

    async fn queue(&self, action: Action, store: LmdbStore) -> Result<Effect, ControlError> {
        let engine = Engine::builder().store(store);
        let status = || {
            let stats = engine.inspect()?.stats(&self.chain)?;
            Ok::<_, Error>(Status::of(stats, Vec::new(), false))
        };
        let before = status()?;
        match &action {
            Action::Release { group } | Action::Discard { group } => {
                self.find(&engine.inspect()?, *group)?;
            }
            Action::Forget { step, .. } => before.check_step(step)?,
            _ => {}
        }
        let interventions = match Selection::of_action(&action, &self.decoder)? {
            Some(selection) => {
                (selection.step()).map_or(Ok(()), |step| before.check_step(step))?;
                let open = engine.inspect()?.open_groups(&self.chain, usize::MAX)?;
                let picked = open.iter().filter(|it| selection.has(it)).map(Picked::of);
                groups::interventions(&action, &Vec::from_iter(picked))
            }
            None => vec![self.decoder.intervention(&action)?],
        };
        for intervention in interventions {
            engine.queue_intervention(&self.chain, intervention).await?;
        }
        let after = status()?;
        Ok(Effect {
            affected: before.dead_letters - after.dead_letters,
            queued: after.queued_actions > before.queued_actions,
        })
    }
}

impl Controls for StateDirectory {
    async fn status(&self) -> Result<Status, ControlError> {
        let stats = self.read(Inspector::stats)?;
        Ok(Status::of(stats, self.decoder.steps(None), false))
    }

    async fn groups(&self, filter: GroupFilter) -> Result<Vec<GroupView>, ControlError> {
        let selection = Selection::of(&filter, &self.decoder);
        check_step(self, selection.step()).await?;
        let groups = self.read(|store, chain| store.open_groups(chain, selection.reach()))?;
        Ok(selection.list(&groups))
    }

    async fn group(&self, id: Uuid) -> Result<GroupView, ControlError> {
        let (flow, copy) = {
            let store = Inspector::open(&self.directory)?;
            let group = self.find(&store, id)?;
            match &self.flow {
                Some(flow) => (flow, store.extract(&self.chain, &group)?),
                None => return Ok(self.decoder.group(&group)),
            }
        };
        self.hold(flow, copy).await?.group(id).await
    }

    async fn dead_letters(&self, filter: LetterFilter) -> Result<Vec<LetterView>, ControlError> {
        let read = |from, most| ready(self.read(|it, chain| it.dead_letters(chain, from.., most)));
        Ok(letters::list(&filter, &self.decoder, read).await?)
    }

    async fn act(&self, action: Action) -> Result<Effect, ControlError> {
        let store = LmdbStore::open(&self.directory).map_err(Error::from)?;
        match &self.flow {
            Some(flow) if self.decoder.is_inert() => {
                self.hold(flow, store).await?.act(action).await
            }
            _ => self.queue(action, store).await,
        }
    }
}

fn choose(mut chains: Vec<String>, wanted: Option<&str>) -> Result<String, ControlError> {
    let all = chains.join(", ");
    chains.retain(|chain| wanted.is_none_or(|wanted| chain == wanted));
    let [chain] = chains.try_into().map_err(|_| {
        ControlError::NotFound(match wanted {
            _ if all.is_empty() => "nothing has run on this store".into(),
            Some(wanted) => format!("the store has no chain `{wanted}`; it has {all}"),
            None => format!("the store has several chains, so name one: {all}"),
        })
    })?;
    Ok(chain)
}

fn recall(description: &str) -> Option<Flow> {
    let Remembered { path, flow } = serde_json::from_str(description).ok()?;
    let unreadable = |cause: &_| {
        tracing::warn!("the flow that the store remembers cannot be used here: {cause}");
    };
    Flow::parse(&flow, path).inspect_err(unreadable).ok()
}

/// An output that takes nothing, so that its records stay in the store.
struct Closed;

impl Sink<Addressed> for Closed {
    fn open(&mut self, _: Option<&[u8]>) -> io::Result<Vec<u8>> {
        Err(io::Error::other("the flow is not running"))
    }

    fn write(&mut self, _: &[Arc<Addressed>]) -> io::Result<Written> {
        self.open(None).map(|cursor| Written::new(0, cursor))
    }
}
