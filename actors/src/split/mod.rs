//! The splitter: one message becomes many, which can be joined again.

mod join;
mod part;
mod stage;

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

pub use self::part::{Correlation, Part, Sequence, Target};
use self::stage::{Cut, SplitStage};
use crate::{Chain, Code, Data, Listener, Refusal};

type Parts<T, P> = Box<dyn Fn(T, usize) -> Result<Vec<P>, Refusal> + Send>;
type Read<T, V> = Box<dyn Fn(&T) -> V + Send>;

/// Takes each `T` apart into [`Part`]s of `P`, as a step of a [`Chain`].
///
/// To keep the document around each part, return it with each: `(order.header.clone(), line)`.
///
/// ```
/// # use gatherer_actors::{Aggregator, Chain, Delivery, Engine, Listener, Splitter};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let engine = Engine::in_memory();
/// let (results, mut received) = tokio::sync::mpsc::unbounded_channel();
/// let lists = Chain::<Vec<u32>>::new("squares")
///     .split_and_join(
///         Splitter::new("numbers", |list: Vec<u32>| list),
///         |parts| parts.map(|part| part.with(part.body * part.body)),
///         Aggregator::parts("join").content(|part| part.body),
///     )
///     .map(|joined| joined.body.clone())
///     .listener(Listener::from_fn("results", move |list: Delivery<Vec<u32>>| std::future::ready(results.send(list.into_owned()))))
///     .start(&engine)
///     .await?;
///
/// lists.send_all([vec![1, 2, 3], vec![]]).await.into_result()?;
/// assert_eq!(received.recv().await, Some(vec![1, 4, 9]));
/// assert_eq!(received.recv().await, Some(vec![]));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Splitter<T, P> {
    name: String,
    knife: Knife<T, P>,
    parent: Vec<Listener<T>>,
    empty: Vec<Listener<T>>,
    discard_empty: bool,
}

/// How a message becomes its parts.
struct Knife<T, P> {
    parts: Parts<T, P>,
    correlation: Read<T, Correlation>,
    inherited: Read<T, Target>,
    target: Read<P, Target>,
    copies: Vec<Target>,
    max_parts: usize,
}

impl<T: Data, P: Data> Splitter<T, P> {
    /// Splits each message into what `parts` iterates over.
    pub fn new<Many: IntoIterator<Item = P>>(
        name: impl Into<String>,
        parts: impl Fn(T) -> Many + Send + 'static,
    ) -> Self {
        Self::try_new(name, move |message| Ok(parts(message)))
    }

    /// Like [`new`](Self::new), where a message may be refused.
    pub fn try_new<Many: IntoIterator<Item = P>>(
        name: impl Into<String>,
        parts: impl Fn(T) -> Result<Many, Refusal> + Send + 'static,
    ) -> Self {
        let knife = Knife {
            parts: Box::new(move |message, most| {
                Ok(parts(message)?.into_iter().take(most).collect())
            }),
            correlation: Box::new(|_| Correlation {
                id: Uuid::new_v4().to_string(),
                parent: None,
            }),
            inherited: Box::new(|_| Target::default()),
            target: Box::new(|_| Target::default()),
            copies: vec![Target::default()],
            max_parts: 1_000_000,
        };
        Self {
            name: name.into(),
            knife,
            parent: Vec::new(),
            empty: Vec::new(),
            discard_empty: false,
        }
    }

    /// The message's id, which its parts are correlated by. By default each split has a new UUID.
    pub fn correlate_by<Id: ToString>(mut self, id: impl Fn(&T) -> Id + Send + 'static) -> Self {
        let usual = self.knife.correlation;
        self.knife.correlation = Box::new(move |message| Correlation {
            id: id(message).to_string(),
            ..usual(message)
        });
        self
    }

    /// The message's own target, which its parts inherit where they are given none.
    pub fn inherit_target(mut self, target: impl Fn(&T) -> Target + Send + 'static) -> Self {
        self.knife.inherited = Box::new(target);
        self
    }

    /// Each part's target. What it leaves open is inherited.
    pub fn target(mut self, target: impl Fn(&P) -> Target + Send + 'static) -> Self {
        self.knife.target = Box::new(target);
        self
    }

    /// Makes a copy of each part for each of these targets, all in one sequence. What a target
    /// leaves open is the part's.
    pub fn copies(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.knife.copies = targets.into_iter().collect();
        self
    }

    /// Refuses a message that has more parts than this, copies included; 1,000,000 by default.
    pub fn max_parts(mut self, parts: usize) -> Self {
        self.knife.max_parts = parts;
        self
    }

    /// Lets the parent continue: this listener gets each message that was split, an empty one too.
    pub fn parent(mut self, listener: Listener<T>) -> Self {
        self.parent.push(listener);
        self
    }

    /// This listener gets each message that has no parts. If none takes those, nor the parents,
    /// they are dead letters.
    pub fn empty(mut self, listener: Listener<T>) -> Self {
        self.empty.push(listener);
        self
    }

    /// Drops a message that has no parts and no listener.
    pub fn discard_empty(mut self) -> Self {
        self.discard_empty = true;
        self
    }
}

impl<T: Data, P: Data> Splitter<Part<T>, P> {
    /// Splits what is itself a part. Its parts inherit its target, and once they are rejoined,
    /// [`Release::to_part`](crate::Release::to_part) puts the result in its place.
    pub fn nested<Many: IntoIterator<Item = P>>(
        name: impl Into<String>,
        parts: impl Fn(T) -> Many + Send + 'static,
    ) -> Self {
        let mut splitter = Self::new(name, move |part| parts(part.body))
            .inherit_target(|part| part.target.clone());
        splitter.knife.correlation = Box::new(|part| Correlation {
            id: part.id(),
            parent: Some((part.sequence.clone(), part.target.clone())),
        });
        splitter
    }
}

impl<T: Data, P: Data> Knife<T, P> {
    fn cut(&self, message: &T) -> Result<(Arc<Correlation>, Vec<Part<P>>), Refusal> {
        let most = self.max_parts / self.copies.len().max(1);
        let bodies = (self.parts)(message.clone(), most.saturating_add(1))?;
        if bodies.len() > most {
            return Err(Refusal::new(
                Code::LimitExceeded,
                format!("the message has more than {} parts", self.max_parts),
            ));
        }
        let (correlation, inherited) = (
            Arc::new((self.correlation)(message)),
            (self.inherited)(message),
        );
        let size = bodies.len() * self.copies.len();
        let mut parts = Vec::with_capacity(size);
        for body in bodies {
            let target = (self.target)(&body).or(&inherited);
            for (body, copy) in std::iter::repeat_n(body, self.copies.len()).zip(&self.copies) {
                let sequence = Sequence {
                    correlation: correlation.clone(),
                    index: parts.len() as u64,
                    size: size as u64,
                };
                parts.push(Part {
                    body,
                    sequence,
                    target: copy.clone().or(&target),
                });
            }
        }
        Ok((correlation, parts))
    }
}

impl<T, P> fmt::Debug for Splitter<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Splitter")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl<In: 'static, T: Data> Chain<In, T> {
    /// Adds a splitter. [`Aggregator::parts`](crate::Aggregator::parts) rejoins its parts, in this
    /// chain or after outside work.
    pub fn split<P: Data>(self, splitter: Splitter<T, P>) -> Chain<In, Part<P>> {
        self.cut(
            splitter,
            Cut {
                part: |part| part,
                empty: |_| None,
            },
        )
    }

    fn cut<P: Data, Out: 'static>(
        mut self,
        splitter: Splitter<T, P>,
        cut: Cut<P, Out>,
    ) -> Chain<In, Out> {
        let refuser = self.draft.named_step(&splitter.name);
        let rules = [
            (
                splitter.knife.max_parts == 0,
                "`max_parts` must be positive",
            ),
            (
                splitter.knife.copies.is_empty(),
                "`copies` needs at least one target",
            ),
        ];
        self.draft.report_broken(&splitter.name, rules);
        self.then(SplitStage::new(splitter, refuser, cut))
    }
}
