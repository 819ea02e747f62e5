//! An aggregator's routes. They share one subscription, so they run in the order of their causes.

use crate::listener::{Failure, Handler, Kind, Kinds};
use crate::{Data, Listener, Nack, Release};

pub(super) struct Routes<T>(Vec<(Kind, Handler<T>)>);

impl<T> Default for Routes<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

pub(super) fn kind_of<K, B>(release: &Release<K, B>) -> Kind {
    match (release.aggregation.reason, release.partial) {
        (None, _) => Kind::Incremental,
        (Some(_), true) => Kind::Partial,
        (Some(_), false) => Kind::Complete,
    }
}

impl<K: Data, B: Data> Routes<Release<K, B>> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns false if there already was a route of this kind.
    pub fn add(&mut self, kind: Kind, route: Handler<Release<K, B>>) -> bool {
        self.0.push((kind, route));
        self.0.iter().filter(|(other, _)| *other == kind).count() == 1
    }

    pub fn into_listener(self) -> Option<Listener<Release<K, B>>> {
        let kinds = self
            .0
            .iter()
            .fold(Kinds::NONE, |kinds, (kind, _)| kinds.with(*kind));
        let dispatch: Handler<Release<K, B>> = Box::new(move |delivery| {
            match self.0.iter().find(|(kind, _)| *kind == kind_of(&delivery)) {
                Some((_, route)) => route(delivery),
                None => Box::pin(async {
                    Err(Failure::from(Nack::reject("its route has been removed")))
                }),
            }
        });
        (kinds != Kinds::NONE).then(|| Listener::routes(dispatch, kinds))
    }
}
