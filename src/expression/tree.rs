//! A compiled expression, and its evaluation.

use std::sync::Arc;

use super::Cause;
use super::budget::Budget;
use super::builtins::{Arguments, Builtin, Prepared};
use super::compare::Comparison;
use super::operators::{self, Operator};
use super::path::Path;
use super::scope::Scope;
use super::strftime::Years;
use super::value::Value;
use crate::decimal::Decimal;
use crate::message::Json;

pub(super) enum Node {
    Constant(Value),
    Path(Path),
    /// `fields.name`.
    Fold(String),
    /// `fields.name | length`.
    FoldLength(String),
    List(Vec<Self>),
    /// An object whose names are written out, and all different.
    Record(Vec<(String, Self)>),
    Object(Vec<[Self; 2]>),
    /// A list or an object that is none if any of its members is.
    Compound(Box<Self>),
    /// `a[b]`.
    Item(Box<[Self; 2]>),
    /// `a[b:c:d]`.
    Slice(Box<[Self; 4]>),
    Not(Box<Self>),
    Binary(Operator, Box<[Self; 2]>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    /// `a < b <= c`.
    Compare(Box<Self>, Vec<(Comparison, Self)>),
    /// The condition, and the values for true and for false.
    If(Box<[Self; 3]>),
    Call(Box<Invocation>),
}

/// A function, or a filter or a test, whose subject is its first argument.
pub(super) struct Invocation {
    pub builtin: &'static Builtin,
    pub arguments: Vec<Argument>,
    pub prepared: Prepared,
}

pub(super) enum Argument {
    Positional(Node),
    Named(Arc<str>, Node),
    /// `*list`.
    Elements(Node),
    /// `**object`.
    Members(Node),
}

/// One evaluation.
pub(super) struct Context<'a> {
    pub scope: Scope<'a>,
    pub budget: Budget,
    pub years: Option<&'a Years>,
}

impl<'a> Context<'a> {
    pub fn new(scope: Scope<'a>, years: Option<&'a Years>) -> Self {
        let budget = Budget::new();
        Self {
            scope,
            budget,
            years,
        }
    }

    /// The value of a whole expression. A list of paths, as in a compound key, is written at once.
    pub fn json(&self, node: &Node) -> Result<Json, Cause> {
        match node {
            Node::Path(path) => Ok(path.find(self.scope).unwrap_or_default()),
            Node::List(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|it| self.paid_json(it)).collect();
                items.map(Json::array)
            }
            _ => self.value(node).map(Value::into_json),
        }
    }

    fn paid_json(&self, node: &Node) -> Result<Json, Cause> {
        let json = self.json(node)?;
        self.budget.spend(json.as_str().len()).map(|()| json)
    }

    // Each case is a method of its own, which keeps the frames of this recursion small.
    pub fn value(&self, node: &Node) -> Result<Value, Cause> {
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Path(path) => Ok(path.value(self.scope)),
            Node::Fold(name) => Ok(self.fold(name)),
            Node::FoldLength(name) => self.fold_length(name),
            Node::List(items) => Value::list(items.iter().map(|it| self.value(it)), &self.budget),
            Node::Record(members) => self.record(members).map(Value::Json),
            Node::Object(members) => self.object(members),
            Node::Compound(members) => self.compound(members),
            Node::Item(operands) => self.both(operands).map(|(of, key)| of.item(&key)),
            Node::Slice(operands) => self.slice(operands),
            Node::Not(operand) => self.value(operand).map(|it| (!it.is_true()).into()),
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::And(operands) => self.first_that_is(false, operands),
            Node::Or(operands) => self.first_that_is(true, operands),
            Node::Compare(first, rest) => self.compare(first, rest).map(Value::from),
            Node::If(operands) => self.choose(operands),
            Node::Call(invocation) => self.call(invocation),
        }
    }

    fn both(&self, [left, right]: &[Node; 2]) -> Result<(Value, Value), Cause> {
        Ok((self.value(left)?, self.value(right)?))
    }

    fn fold(&self, name: &str) -> Value {
        Value::Json(self.scope.folds().value(name))
    }

    fn fold_length(&self, name: &str) -> Result<Value, Cause> {
        let length = self.scope.folds().length(name);
        let length = length.map_or_else(|| self.fold(name).length(), Ok)?;
        Ok(Value::Number(Decimal::from(length)))
    }

    fn record(&self, members: &[(String, Node)]) -> Result<Json, Cause> {
        let members = members
            .iter()
            .map(|(name, it)| Ok((name, self.paid_json(it)?)));
        members.collect::<Result<Vec<_>, _>>().map(Json::object)
    }

    fn object(&self, members: &[[Node; 2]]) -> Result<Value, Cause> {
        let members: Result<Vec<_>, _> = members.iter().map(|it| self.both(it)).collect();
        Value::object(members?, &self.budget)
    }

    fn compound(&self, members: &Node) -> Result<Value, Cause> {
        let json = self.json(members)?;
        let values = json.members().map(|(_, value)| value);
        let is_missing = values.chain(json.elements()).any(|it| it.is_null());
        Ok(if is_missing {
            Value::NULL
        } else {
            Value::Json(json)
        })
    }

    fn slice(&self, [of, start, stop, step]: &[Node; 4]) -> Result<Value, Cause> {
        let of = self.value(of)?;
        let bounds = [&self.value(start)?, &self.value(stop)?, &self.value(step)?];
        operators::slice(&of, bounds, &self.budget)
    }

    fn binary(&self, operator: Operator, operands: &[Node; 2]) -> Result<Value, Cause> {
        let (left, right) = self.both(operands)?;
        operator.apply(&left, &right, &self.budget)
    }

    /// The left operand if its truth is `decisive`, and else the right.
    fn first_that_is(&self, decisive: bool, [left, right]: &[Node; 2]) -> Result<Value, Cause> {
        let left = self.value(left)?;
        if left.is_true() == decisive {
            Ok(left)
        } else {
            self.value(right)
        }
    }

    fn choose(&self, [condition, then, otherwise]: &[Node; 3]) -> Result<Value, Cause> {
        self.value(if self.value(condition)?.is_true() {
            then
        } else {
            otherwise
        })
    }

    fn compare(&self, first: &Node, rest: &[(Comparison, Node)]) -> Result<bool, Cause> {
        let mut left = self.value(first)?;
        if let [(Comparison::In, Node::Fold(name))] = rest
            && let Some(answer) = self.scope.folds().contains(name, &left.clone().into_json())
        {
            return Ok(answer);
        }
        for (comparison, right) in rest {
            let right = self.value(right)?;
            if !comparison.holds(&left, &right, &self.budget)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn call(&self, invocation: &Invocation) -> Result<Value, Cause> {
        let mut arguments = Arguments::default();
        for argument in &invocation.arguments {
            let value = self.value(argument.node())?;
            self.add(&mut arguments, argument, value)?;
        }
        (invocation.builtin).call(self, arguments, &invocation.prepared)
    }

    fn add(&self, to: &mut Arguments, argument: &Argument, value: Value) -> Result<(), Cause> {
        match argument {
            Argument::Positional(_) => to.positional.push(value),
            Argument::Named(name, _) => to.named.push((Arc::clone(name), value)),
            Argument::Elements(_) => to.positional.extend(value.to_vec(&self.budget)?),
            Argument::Members(_) => {
                for (name, value) in value.members()? {
                    self.budget.spend_on_items(1)?;
                    to.named.push((name.to_text().into(), value));
                }
            }
        }
        Ok(())
    }
}

impl Argument {
    fn node(&self) -> &Node {
        let (Self::Positional(node)
        | Self::Named(_, node)
        | Self::Elements(node)
        | Self::Members(node)) = self;
        node
    }
}
