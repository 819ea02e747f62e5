//! What operators and handles ask of a chain's steps, and what the steps answer. It rides through
//! the chain in an epoch that has no input.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::intervention::AdminCommand;
use crate::{Data, DeadLetter, OpenGroup, Stats};

/// A request for the one stage that it names.
pub(crate) enum StepRequest {
    /// Each step knows the types of its own requests.
    Typed {
        step: String,
        request: Box<dyn Any + Send>,
    },
    Unsubscribe {
        listener: String,
    },
}

/// A look at open groups. Every aggregator that it passes adds its own.
#[derive(Clone)]
pub(crate) enum GroupQuery {
    Oldest(usize),
    /// The filter sees each open group once.
    Matching(Arc<dyn Fn(&OpenGroup) -> bool + Send + Sync>),
    Id(Uuid),
    /// The key as it is encoded.
    Key {
        step: String,
        key: Vec<u8>,
    },
}

/// Where a search through one step's groups goes on, and how many it has passed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub from: u64,
    pub passed: usize,
}

/// A search takes one page of each step in an epoch, so that senders never wait long behind it.
#[derive(Default)]
pub(crate) struct Paging {
    /// The steps that have more, as the last epoch found. None at the first page.
    pub resume: Option<BTreeMap<String, Cursor>>,
    pub next: BTreeMap<String, Cursor>,
    /// No sender can be waiting yet, so one page takes everything.
    pub whole: bool,
}

impl Paging {
    /// None if the step has been searched to its end.
    pub fn cursor(&self, step: &str) -> Option<Cursor> {
        (self.resume.as_ref()).map_or(Some(Cursor::default()), |steps| steps.get(step).copied())
    }

    /// What asks for the next page, if there is one.
    pub fn follow(self) -> Option<Self> {
        (!self.next.is_empty()).then(|| Self {
            resume: Some(self.next),
            ..Self::default()
        })
    }
}

#[derive(Default)]
pub(crate) struct Admin {
    pub request: Option<StepRequest>,
    pub answer: Option<Box<dyn Any + Send>>,
    /// Commands that no stage has carried out yet, and how many things the others changed.
    pub commands: Vec<AdminCommand>,
    pub affected: u64,
    /// The rest of commands that take several epochs.
    pub later: Vec<AdminCommand>,
    /// Dead letters that no stage has taken back yet.
    pub replays: Vec<DeadLetter>,
    pub query: Option<GroupQuery>,
    pub groups: Vec<OpenGroup>,
    pub paging: Paging,
    pub stats: Option<Stats>,
}

impl Admin {
    /// Takes the request, if it is an `R` for this step.
    pub fn take_request<R: 'static>(&mut self, name: &str) -> Option<R> {
        let for_step = |request: &mut StepRequest| matches!(request, StepRequest::Typed { step, request } if step == name && request.is::<R>());
        match self.request.take_if(for_step)? {
            StepRequest::Typed { request, .. } => request.downcast().ok().map(|request| *request),
            StepRequest::Unsubscribe { .. } => None,
        }
    }

    pub fn answer(&mut self, answer: impl Any + Send) {
        self.answer = Some(Box::new(answer));
    }

    /// The keys that this step is asked to forget, each with its place in `commands`.
    pub fn keys_to_forget<K: Data>(&self, name: &str) -> Vec<(usize, K)> {
        let key = |(place, command): (usize, &AdminCommand)| match command {
            AdminCommand::Forget { step, key } if step == name => {
                Some((place, crate::codec::decode(key).ok()?))
            }
            _ => None,
        };
        self.commands.iter().enumerate().filter_map(key).collect()
    }

    /// Takes away the commands for which `done` holds, given their place.
    pub fn complete(&mut self, done: impl Fn(usize, &AdminCommand) -> bool) {
        let (before, mut places) = (self.commands.len(), 0..);
        (self.commands).retain(|command| !places.next().is_some_and(|place| done(place, command)));
        self.affected += (before - self.commands.len()) as u64;
    }
}
