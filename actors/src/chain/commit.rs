//! Finishes epochs in order as their commits return, while the driver runs the next ones.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::request::{Acceptance, ControlReply, Finding, Inbox, Request, Submission, Ticket};
use crate::persistence::{Lane, Pending};
use crate::{Data, Error, Refusal, Time, lock};

/// A submission whose items have crossed the chain.
pub(super) struct Crossed<T> {
    pub ticket: Ticket<T>,
    pub refusals: Vec<(usize, Refusal)>,
    pub acceptance: Option<Acceptance>,
}

/// An epoch that waits for its commit.
pub(super) struct Cut<T> {
    /// `Ok(None)` if it has nothing to store. It still waits its turn, since what it decided may
    /// rest on an earlier epoch that is not committed yet.
    pub commit: Result<Option<Pending>, Error>,
    pub after_commit: Vec<Box<dyn FnOnce()>>,
    pub submissions: Vec<Crossed<T>>,
    pub control: Option<(ControlReply, Result<Finding, Error>)>,
    pub now: Time,
}

/// Runs until the driver drops `cuts`. After one failure, every later cut fails too.
pub(super) async fn run<T: Data>(
    mut cuts: mpsc::UnboundedReceiver<Cut<T>>,
    lane: Lane,
    inbox: Arc<Inbox<T>>,
) {
    let mut failure: Option<Error> = None;
    let mut unanswerable = Vec::new();
    while let Some(cut) = cuts.recv().await {
        let committed = match cut.commit {
            Ok(Some(pending)) => pending.done().await.map_err(Error::from),
            other => other.map(drop),
        };
        failure = failure.or(committed.err());
        if let Some(error) = &failure {
            lane.mark_broken();
            inbox.bell.ring();
            for Crossed { ticket, .. } in cut.submissions {
                let item = ticket.reply.fail(error.clone().into());
                unanswerable.extend(item.map(|item| Submission::mail(item, None, cut.now)));
            }
        } else {
            cut.after_commit.into_iter().for_each(|effect| effect());
            for Crossed {
                ticket: Ticket { reply, permit },
                refusals,
                acceptance,
            } in cut.submissions
            {
                reply.answer(refusals, acceptance);
                drop(permit);
            }
        }
        if let Some((reply, finding)) = cut.control {
            let _ = reply.send(failure.clone().map_or(finding, Err));
        }
    }
    // Nobody can be asked to send these again, so they go first after the reload.
    let mut requests = lock(&inbox.requests);
    for submission in unanswerable.into_iter().rev() {
        requests.push_front(Request::Submit(submission));
    }
}
