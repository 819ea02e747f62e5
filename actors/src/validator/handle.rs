//! A validator that runs alone, and claims for work outside the engine.

use std::fmt;
use std::ops::Deref;

use super::stage::Request;
use crate::chain::Controller;
use crate::expiring::ids::{Hold, Id, Identify};
use crate::refusal::guarded;
use crate::{Data, Error, Handle, Refusal, Refused};

/// A running [`Validator`](crate::Validator). It dereferences to a [`Handle`], whose `send` checks
/// and marks an id at once. Of any number of racing senders and claimants, exactly one passes.
#[derive(Clone)]
pub struct ValidatorHandle<T: Data> {
    handle: Handle<T, T>,
    step: String,
    identify: Identify<T>,
}

impl<T: Data> ValidatorHandle<T> {
    pub(super) fn new(handle: Handle<T, T>, step: String, identify: Identify<T>) -> Self {
        Self {
            handle,
            step,
            identify,
        }
    }

    /// Takes the item's id for as long as the claim lives, without marking it as seen. Meanwhile
    /// others with that id are refused with [`Claimed`](crate::Code::Claimed), not as duplicates.
    pub async fn claim(&self, item: T) -> Result<Claim<T>, Refused<T>> {
        let controller = self.handle.controller().clone();
        let hold = async {
            let request = Request::Claim(self.id_of(&item)?);
            controller
                .request::<Result<Hold, Refusal>, _>(&self.step, request)
                .await?
        };
        match hold.await {
            Ok(hold) => Ok(Claim {
                item,
                hold,
                controller,
                step: self.step.clone(),
            }),
            Err(refusal) => Err(Refused { item, refusal }),
        }
    }

    /// Forgets the item's id, so that it passes again, and says whether it had been seen.
    pub async fn forget(&self, item: &T) -> Result<bool, Error> {
        self.handle
            .controller()
            .request(&self.step, Request::Forget(self.id_of(item)?))
            .await
    }

    fn id_of(&self, item: &T) -> Result<Id, Refusal> {
        guarded(|| (self.identify)(item))
    }
}

impl<T: Data> Deref for ValidatorHandle<T> {
    type Target = Handle<T, T>;

    fn deref(&self) -> &Handle<T, T> {
        &self.handle
    }
}

impl<T: Data> fmt::Debug for ValidatorHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidatorHandle")
            .field("name", &self.step)
            .finish_non_exhaustive()
    }
}

/// The sole right to work on an item. Dropping it, like a crash, releases the id.
#[must_use = "a claim is released when it is dropped"]
pub struct Claim<T> {
    item: T,
    hold: Hold,
    controller: Controller,
    step: String,
}

impl<T> Claim<T> {
    /// The item.
    pub fn item(&self) -> &T {
        &self.item
    }

    /// The work is done: marks the id as seen from now, and waits for the commit. After an error
    /// the id is not marked, so a resend would pass.
    pub async fn confirm(self) -> Result<T, Refused<T>> {
        let Self {
            item,
            hold,
            controller,
            step,
        } = self;
        match controller.request(&step, Request::Confirm(hold)).await {
            Ok(()) => Ok(item),
            Err(error) => Err(Refused {
                item,
                refusal: error.into(),
            }),
        }
    }

    /// The work failed: lets a retry pass.
    pub fn release(self) -> T {
        self.item
    }
}

impl<T> fmt::Debug for Claim<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("validator", &self.step)
            .finish_non_exhaustive()
    }
}
