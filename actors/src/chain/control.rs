//! Steering a running chain, whatever its types.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use actix::Recipient;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{oneshot, watch};

use super::admin::{Admin, GroupQuery, Paging, StepRequest};
use super::entrance::ControlRequest;
use super::inbox::{Control, ControlResult};
use super::relays::Relays;
use crate::engine::RunningChain;
use crate::intervention::AdminCommand;
use crate::listener::ListenerControl;
use crate::persistence::DeadLetters;
use crate::runtime::Runtime;
use crate::{Error, OpenGroup, Stats};

#[derive(Clone)]
pub(crate) struct Controller {
    pub(super) entrance: Recipient<ControlRequest>,
    pub runtime: Arc<Runtime>,
    pub(super) dead_letters: DeadLetters,
    pub(super) relays: Relays,
    /// Set to have the chain's task end it. That task holds the one receiver until it has.
    pub(super) ending: watch::Sender<bool>,
}

impl Controller {
    pub(super) fn ask(
        &self,
        control: Control,
    ) -> impl Future<Output = Result<ControlResult, Error>> + use<> {
        let (reply, result) = oneshot::channel();
        if !self.runtime.is_stopped() {
            self.entrance.do_send(ControlRequest(control, reply));
        }
        async { result.await.unwrap_or(Err(Error::Stopped)) }
    }

    /// Sleeping groups are woken a few thousand at a time, each lot with a commit of its own.
    pub(super) async fn ask_until_done(
        &self,
        control: impl Fn() -> Control,
    ) -> Result<ControlResult, Error> {
        loop {
            let result = self.ask(control()).await?;
            if !result.unfinished {
                return Ok(result);
            }
        }
    }

    pub(super) fn admin(&self, admin: Admin) -> impl Future<Output = Result<Admin, Error>> + use<> {
        let result = self.ask(Control::Admin(Box::new(admin)));
        async { Ok(result.await?.admin) }
    }

    /// Hands `request` to a step, and returns its answer after the commit.
    /// The request is on its way when this returns, whether or not the answer is awaited.
    pub fn request<A: 'static, R: Any + Send>(
        &self,
        step: &str,
        request: R,
    ) -> impl Future<Output = Result<A, Error>> + use<A, R> {
        let (step, request) = (step.into(), Box::new(request));
        let admin = self.admin(Admin {
            request: Some(StepRequest::Typed { step, request }),
            ..Admin::default()
        });
        async {
            let answer = admin
                .await?
                .answer
                .and_then(|answer| answer.downcast().ok());
            (answer.map(|answer| *answer)).ok_or_else(|| Error::lost("step that was asked"))
        }
    }

    pub(super) async fn stats(&self) -> Result<Stats, Error> {
        let admin = Admin {
            stats: Some(Stats::default()),
            ..Admin::default()
        };
        let result = self.ask(Control::Admin(Box::new(admin))).await?;
        Ok(Stats {
            listeners: (result.listeners.iter().filter_map(|it| it.gauge.stats())).collect(),
            ..result.admin.stats.unwrap_or_default()
        })
    }

    /// Returns how many groups, ids or dead letters it changed.
    pub(super) async fn intervene(&self, command: AdminCommand) -> Result<u64, Error> {
        let mut admin = Admin {
            commands: vec![command],
            ..Admin::default()
        };
        while !admin.commands.is_empty() {
            let mut done = self.admin(admin).await?;
            let paging = done.paging.follow();
            // A group that was not found may sleep in a later page.
            done.later
                .extend(done.commands.into_iter().filter(|_| paging.is_some()));
            admin = Admin {
                commands: done.later,
                affected: done.affected,
                paging: paging.unwrap_or_default(),
                ..Admin::default()
            };
        }
        Ok(admin.affected)
    }

    /// Oldest first.
    pub(super) async fn query(&self, query: GroupQuery) -> Result<Vec<OpenGroup>, Error> {
        let is_list = matches!(query, GroupQuery::Oldest(_) | GroupQuery::Matching(_));
        if is_list {
            // Stored groups are listed from the store, which must have what was sent before.
            self.ask(Control::Tick).await?;
        }
        let (mut groups, mut next) = (Vec::new(), Some(Paging::default()));
        while let Some(paging) = next.filter(|_| is_list || groups.is_empty()) {
            let query = Some(query.clone());
            let page = self
                .admin(Admin {
                    query,
                    paging,
                    ..Admin::default()
                })
                .await?;
            groups.extend(page.groups);
            next = page.paging.follow();
        }
        // A key that closed and opened again between two pages is on both.
        let mut ids = HashSet::new();
        groups.retain(|group| ids.insert(group.aggregation.id));
        groups.sort_by_key(|group| (group.aggregation.first_arrival, group.number));
        Ok(groups)
    }

    pub async fn flush(&self) -> Result<(), Error> {
        self.ask_past_calls(|| Control::Flush).await
    }

    /// A flush goes no further than a call with answers to come, so it is repeated after each.
    pub(super) async fn ask_past_calls(&self, flush: fn() -> Control) -> Result<(), Error> {
        self.relays.drain().await;
        for call in calls(self.ask_until_done(flush).await?) {
            call.emptied().await?;
            self.ask_until_done(flush).await?;
        }
        Ok(())
    }

    pub async fn await_calls(&self) -> Result<(), Error> {
        for call in calls(self.ask(Control::Tick).await?) {
            call.emptied().await?;
        }
        Ok(())
    }

    /// Returns once the chain has been stopped, by itself or with its engine.
    pub async fn ended(&self) {
        self.ending.closed().await;
    }

    /// What ends with the process, once the listeners have stopped.
    async fn losses(
        &self,
        listeners: &[ListenerControl],
        letters_before: u64,
    ) -> Result<(), Error> {
        let mut losses = Vec::new();
        for gauge in (listeners.iter().map(|it| &it.gauge)).filter(|gauge| !gauge.stored) {
            let what = format_args!("undelivered to `{}` of `{}`", gauge.listener, gauge.step);
            losses.push(Error::unless_none_lost(gauge.backlog() as u64, what));
        }
        // A chain that cannot answer has failed its last request too, which the caller is told.
        let Ok(after) = self.stats().await else {
            return losses.into_iter().fold(Ok(()), Error::combine);
        };
        // Nobody has had a chance to see these.
        if after.store.is_none() {
            let letters = self.dead_letters.count().saturating_sub(letters_before);
            let what = format_args!(
                "that nothing took (a flushed group needs a taker of partial releases)"
            );
            losses.push(Error::unless_none_lost(letters, what));
        }
        // What is left on a queue that has no listener was left there by its owner's choice.
        let has_listener = |step: &str| listeners.iter().any(|it| it.gauge.step == step);
        for step in (after.steps.iter()).filter(|it| it.queued > 0 && has_listener(&it.name)) {
            let events = self.request(&step.name, EventsInMemory).await.unwrap_or(0);
            losses.push(Error::unless_none_lost(
                events,
                format_args!("on the queue `{}`", step.name),
            ));
        }
        losses.into_iter().fold(Ok(()), Error::combine)
    }
}

/// Asks a queue how many events it holds that are not stored. Answered with a `u64`.
pub(crate) struct EventsInMemory;

fn calls(result: ControlResult) -> impl Iterator<Item = ListenerControl> {
    (result.listeners.into_iter()).filter(|listener| listener.gauge.is_call())
}

impl RunningChain for Controller {
    fn settle(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            self.relays.drain().await;
            for listener in self.ask(Control::Tick).await?.listeners {
                listener.idle().await?;
            }
            Ok(())
        })
    }

    fn stop(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            self.relays.drain().await;
            let letters_before = self.dead_letters.count();
            let (listeners, grace) = (
                self.ask(Control::Close).await?.listeners,
                self.runtime.grace,
            );
            let (calls, others): (Vec<_>, Vec<_>) =
                listeners.iter().partition(|it| it.gauge.is_call());
            let mut result = Ok(());
            for call in calls {
                result = result.and(call.stop(grace).await);
                result = result.and(self.ask(Control::Close).await.map(drop));
            }
            let others = join_all(others.iter().map(|listener| listener.stop(grace))).await;
            let result = others.into_iter().fold(result, Result::and);
            Error::combine(result, self.losses(&listeners, letters_before).await)
        })
    }

    fn end(&self) -> BoxFuture<'_, ()> {
        self.ending.send_replace(true);
        Box::pin(self.ended())
    }
}
