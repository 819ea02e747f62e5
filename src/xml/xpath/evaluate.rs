use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::axis::Axis;
use super::number::Number;
use super::syntax::{Expr, Operator, Step};
use crate::comparison::Comparison;
use crate::xml::document::{Document, NodeId, ROOT};

/// Any number of passes that a sensible expression makes fits in this; a quadratic search of a
/// large document does not.
const BASE_WORK: usize = 10_000_000;
const WORK_PER_NODE: usize = 200;
/// Reading this many bytes of text costs as much as visiting a node.
const BYTES_PER_NODE: usize = 16;

#[derive(Debug, Clone)]
pub(super) enum Object<'a> {
    /// In document order, each once.
    Nodes(Rc<[NodeId]>),
    String(Cow<'a, str>),
    Number(Number),
    Boolean(bool),
}

impl Object<'_> {
    pub fn truth(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::String(text) => !text.is_empty(),
            Self::Number(number) => number.truth(),
            Self::Boolean(truth) => *truth,
        }
    }

    pub fn nodes(&self) -> &[NodeId] {
        match self {
            Self::Nodes(nodes) => nodes,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub node: NodeId,
    pub position: usize,
    pub size: usize,
}

pub(super) struct OutOfWork;
pub(super) type Outcome<T> = Result<T, OutOfWork>;

pub(super) struct Evaluator<'a> {
    pub document: &'a Document,
    work_left: usize,
    /// What each path last gave, and from which node. A predicate that looks at `/a/b` or `../b`
    /// then searches once, and not once for every sibling.
    remembered: HashMap<*const Step, (NodeId, Rc<[NodeId]>)>,
}

impl<'a> Evaluator<'a> {
    pub fn run(expr: &'a Expr, document: &'a Document) -> Outcome<Object<'a>> {
        let work_left = (document.nodes.len() + document.source.len() / BYTES_PER_NODE)
            .saturating_mul(WORK_PER_NODE)
            .saturating_add(BASE_WORK);
        let mut evaluator = Self {
            document,
            work_left,
            remembered: HashMap::new(),
        };
        evaluator.evaluate(
            expr,
            Context {
                node: ROOT,
                position: 1,
                size: 1,
            },
        )
    }

    pub fn spend(&mut self, work: usize) -> Outcome<()> {
        self.work_left = self.work_left.checked_sub(work).ok_or(OutOfWork)?;
        Ok(())
    }

    pub fn spend_on_text(&mut self, text: &str) -> Outcome<()> {
        self.spend(text.len() / BYTES_PER_NODE)
    }

    pub fn evaluate(&mut self, expr: &'a Expr, context: Context) -> Outcome<Object<'a>> {
        Ok(match expr {
            Expr::Root => Object::Nodes([ROOT].into()),
            Expr::Context => Object::Nodes([context.node].into()),
            Expr::Literal(text) => Object::String(text.into()),
            Expr::Number(number) => Object::Number(number.clone()),
            Expr::Negate(inner) => {
                let inner = self.evaluate(inner, context)?;
                Object::Number(-self.number(&inner)?)
            }
            Expr::Chain(first, rest) => {
                let mut left = self.evaluate(first, context)?;
                for (operator, right) in rest {
                    left = self.apply(&left, *operator, right, context)?;
                }
                left
            }
            Expr::Union(paths) => {
                let mut nodes = Vec::new();
                for path in paths {
                    nodes.extend(self.evaluate(path, context)?.nodes());
                }
                self.spend(nodes.len())?;
                Object::Nodes(in_order(nodes).into())
            }
            Expr::Call(function, arguments) => function.call(self, arguments, context)?,
            Expr::Filter(inner, predicates) => {
                let nodes = self.evaluate(inner, context)?.nodes().to_vec();
                Object::Nodes(self.filter(nodes, predicates)?.into())
            }
            Expr::Path(start, steps) => {
                let nodes = self.evaluate(start, context)?.nodes().to_vec();
                Object::Nodes(self.path(nodes, steps)?)
            }
        })
    }

    fn path(&mut self, nodes: Vec<NodeId>, steps: &'a [Step]) -> Outcome<Rc<[NodeId]>> {
        let upward = steps
            .iter()
            .take_while(|step| matches!(step.axis, Axis::Parent | Axis::Ancestor));
        let (up, down) = steps.split_at(upward.count());
        let nodes = self.steps(nodes, up)?;
        let (&[from], Some(first)) = (nodes.as_slice(), down.first()) else {
            return Ok(self.steps(nodes, down)?.into());
        };
        let key = std::ptr::from_ref(first);
        if let Some((_, found)) = self.remembered.get(&key).filter(|(last, _)| *last == from) {
            return Ok(found.clone());
        }
        let found: Rc<[NodeId]> = self.steps(nodes, down)?.into();
        self.remembered.insert(key, (from, found.clone()));
        Ok(found)
    }

    fn steps(&mut self, mut nodes: Vec<NodeId>, steps: &'a [Step]) -> Outcome<Vec<NodeId>> {
        for step in steps {
            let mut found = Vec::new();
            for from in nodes {
                found.append(&mut self.step(from, step)?);
            }
            nodes = in_order(found);
        }
        Ok(nodes)
    }

    fn step(&mut self, from: NodeId, step: &'a Step) -> Outcome<Vec<NodeId>> {
        // `following-sibling::a[1]` need not see the siblings after the first.
        let enough = match step.predicates.first() {
            Some(Expr::Number(position)) => position.to_position().unwrap_or(0),
            _ => usize::MAX,
        };
        let document = self.document;
        let visited = Cell::new(1);
        let found = (step.axis.walk(document, from, &visited))
            .filter(|&id| step.test.accepts(&document.nodes[id]))
            .take(enough)
            .collect();
        self.spend(visited.get())?;
        self.filter(found, &step.predicates)
    }

    fn filter(&mut self, mut nodes: Vec<NodeId>, predicates: &'a [Expr]) -> Outcome<Vec<NodeId>> {
        for predicate in predicates {
            let size = nodes.len();
            self.spend(size)?;
            for (position, node) in (1..).zip(std::mem::take(&mut nodes)) {
                let keep = match self.evaluate(
                    predicate,
                    Context {
                        node,
                        position,
                        size,
                    },
                )? {
                    Object::Number(wanted) => {
                        self.spend(wanted.cost())?;
                        wanted == position.into()
                    }
                    other => other.truth(),
                };
                nodes.extend(keep.then_some(node));
            }
        }
        Ok(nodes)
    }

    fn apply(
        &mut self,
        left: &Object<'a>,
        operator: Operator,
        right: &'a Expr,
        context: Context,
    ) -> Outcome<Object<'a>> {
        let arithmetic = match operator {
            Operator::Or => {
                return Ok(Object::Boolean(
                    left.truth() || self.evaluate(right, context)?.truth(),
                ));
            }
            Operator::And => {
                return Ok(Object::Boolean(
                    left.truth() && self.evaluate(right, context)?.truth(),
                ));
            }
            Operator::Compare(comparison) => {
                let right = self.evaluate(right, context)?;
                return self.compare(left, comparison, &right).map(Object::Boolean);
            }
            Operator::Calculate(arithmetic) => arithmetic,
        };
        let right = self.evaluate(right, context)?;
        let (left, right) = (self.number(left)?, self.number(&right)?);
        Ok(Object::Number(left.calculate(arithmetic, &right)))
    }

    /// A comparison with nodes holds if it holds for any one of them.
    fn compare(
        &mut self,
        left: &Object<'a>,
        comparison: Comparison,
        right: &Object<'a>,
    ) -> Outcome<bool> {
        use Object::{Boolean, Nodes, String};
        let equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        Ok(match (left, right) {
            (Nodes(_), Boolean(_)) | (Boolean(_), Nodes(_)) => {
                comparison.holds(left.truth(), right.truth())
            }
            (Nodes(nodes), _) => {
                self.any(nodes, |this, text| this.compare(text, comparison, right))?
            }
            (_, Nodes(nodes)) => {
                self.any(nodes, |this, text| this.compare(left, comparison, text))?
            }
            (Boolean(_), _) | (_, Boolean(_)) if equality => {
                comparison.holds(left.truth(), right.truth())
            }
            (String(left), String(right)) if equality => comparison.holds(left, right),
            _ => comparison.holds(self.number(left)?, self.number(right)?),
        })
    }

    fn any(
        &mut self,
        nodes: &[NodeId],
        holds: impl Fn(&mut Self, &Object<'a>) -> Outcome<bool>,
    ) -> Outcome<bool> {
        for &id in nodes {
            let text = Object::String(self.text(id)?);
            if holds(self, &text)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn text(&mut self, id: NodeId) -> Outcome<Cow<'a, str>> {
        self.spend(self.document.nodes[id].after - id)?;
        let text = self.document.text(id);
        self.spend_on_text(&text)?;
        Ok(text)
    }

    pub fn string(&mut self, object: &Object<'a>) -> Outcome<Cow<'a, str>> {
        Ok(match object {
            Object::Nodes(nodes) => match nodes.first() {
                Some(&id) => self.text(id)?,
                None => "".into(),
            },
            Object::String(text) => {
                self.spend_on_text(text)?;
                text.clone()
            }
            Object::Number(number) => {
                self.spend(number.cost())?;
                number.to_string().into()
            }
            Object::Boolean(truth) => truth.to_string().into(),
        })
    }

    pub fn number(&mut self, object: &Object<'a>) -> Outcome<Number> {
        let number = match object {
            Object::Number(number) => number.clone(),
            Object::Boolean(truth) => usize::from(*truth).into(),
            _ => Number::parse(&self.string(object)?),
        };
        self.spend(number.cost())?;
        Ok(number)
    }
}

fn in_order(mut nodes: Vec<NodeId>) -> Vec<NodeId> {
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
