//! Turns the parser's syntax tree into a [`Node`], and finds the mistakes that can be found
//! without a message.

use std::collections::HashSet;
use std::sync::Arc;

use minijinja::machinery::ast::{
    self, BinOpKind, CallArg, CompareOpKind, Expr, Spanned, UnaryOpKind,
};
use minijinja::value::ValueKind;

use super::builtins::{self, Builtin, Family, Prepared};
use super::compare::Comparison;
use super::operators::Operator;
use super::path::{Hop, Path, PathUsage};
use super::scope::Name;
use super::tree::{Argument, Invocation, Node};
use super::value::Value;
use super::{CheckError, did_you_mean};
use crate::decimal::Decimal;
use crate::message::Json;
use crate::xml::Namespaces;

type Compiled<T = Node> = Result<T, CheckError>;

pub(super) struct Compiler<'a> {
    pub source: &'a str,
    pub names: &'a [Name],
    /// The folds that `fields` has.
    pub folds: &'a [&'a str],
    pub namespaces: &'a Namespaces,
    pub reads: Reads,
}

/// What an expression reads.
#[derive(Default)]
pub(super) struct Reads {
    pub names: Vec<Name>,
    pub paths: Vec<Arc<PathUsage>>,
}

impl Compiler<'_> {
    // Each case is a method of its own, which keeps the frames of this recursion small.
    pub fn node(&mut self, expr: &Expr<'_>) -> Compiled {
        match expr {
            Expr::Const(constant) => self.constant(constant).map(Node::Constant),
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => self.access(expr),
            Expr::List(list) => self.list(&list.items),
            Expr::Tuple(tuple) => self.list(&tuple.items),
            Expr::Map(map) => self.object(map),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.comparisons(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => self.call(
                Family::Filter,
                filter.name,
                filter.expr.as_ref(),
                &filter.args,
            ),
            Expr::Test(test) => self.call(Family::Test, test.name, Some(&test.expr), &test.args),
            Expr::Call(call) => self.function(call),
        }
    }

    fn optional(&mut self, expr: Option<&Expr<'_>>) -> Compiled {
        expr.map_or(Ok(Node::Constant(Value::Missing)), |expr| self.node(expr))
    }

    fn constant(&self, constant: &Spanned<ast::Const>) -> Compiled<Value> {
        let (value, span) = (&constant.value, constant.span());
        Ok(match value.kind() {
            ValueKind::Bool => value.is_true().into(),
            ValueKind::String => Value::Json(Json::string(value.as_str().unwrap_or_default())),
            ValueKind::Number if value.is_integer() => number(&value.to_string())?,
            // The parser has rounded it to a double, so it is read again.
            ValueKind::Number => {
                let written = self
                    .source
                    .get(span.start_offset as usize..span.end_offset as usize);
                number(&written.unwrap_or_default().replace('_', ""))?
            }
            _ => Value::NULL,
        })
    }

    /// A name, or a chain of `.member` and `[key]`.
    fn access(&mut self, mut expr: &Expr<'_>) -> Compiled {
        let mut keys = Vec::new();
        loop {
            let (of, key) = match expr {
                Expr::GetAttr(get) => (&get.expr, Node::Constant(Value::Text(get.name.into()))),
                Expr::GetItem(get) => (&get.expr, self.node(&get.subscript_expr)?),
                _ => break,
            };
            keys.push(key);
            expr = of;
        }
        let start = match expr {
            Expr::Var(variable) => self.path(variable.id, &mut keys)?,
            other => self.node(other)?,
        };
        Ok((keys.into_iter().rev()).fold(start, |of, key| Node::Item(Box::new([of, key]))))
    }

    /// Takes the constant keys that follow `variable` from the end of `keys`.
    fn path(&mut self, variable: &str, keys: &mut Vec<Node>) -> Compiled {
        let root = self.name(variable)?;
        let mut hops = std::iter::from_fn(|| {
            let Node::Constant(key) = keys.last()? else {
                return None;
            };
            let member = key.as_text().map(|name| Hop::Member(name.into()));
            let hop = member.or_else(|| key.to_whole().ok().map(Hop::Element))?;
            keys.pop().map(|_| hop)
        });
        if root == Name::Fields {
            return match hops.next() {
                Some(Hop::Member(name)) => self.fold(name),
                Some(Hop::Element(index)) => self.fold(index.to_string()),
                None => Ok(Node::Path(Path::new(root, Vec::new()))),
            };
        }
        let path = Path::new(root, hops.collect());
        self.reads.paths.push(Arc::clone(&path.usage));
        Ok(Node::Path(path))
    }

    fn name(&mut self, variable: &str) -> Compiled<Name> {
        if let Some(&name) = self.names.iter().find(|name| name.as_str() == variable) {
            self.reads.names.push(name);
            return Ok(name);
        }
        let names: Vec<_> = self.names.iter().map(|name| name.as_str()).collect();
        let all = format!(
            "the names are {}; text needs quotes, as in \"'{variable}'\"",
            names.join(", ")
        );
        Err(CheckError {
            cause: format!("unknown name `{variable}`"),
            help: did_you_mean(variable, names).or(Some(all)),
        })
    }

    fn fold(&self, name: String) -> Compiled {
        if self.folds.contains(&&*name) {
            return Ok(Node::Fold(name));
        }
        Err(CheckError {
            cause: format!("unknown field `{name}`: `merge.fields` has no such fold"),
            help: did_you_mean(&name, self.folds.iter().copied()),
        })
    }

    fn list(&mut self, items: &[Expr<'_>]) -> Compiled {
        let items: Vec<_> = items
            .iter()
            .map(|it| self.node(it))
            .collect::<Compiled<_>>()?;
        let constants: Option<Vec<_>> = (items.iter())
            .map(|item| match item {
                Node::Constant(value) => Some(value.clone().into_json()),
                _ => None,
            })
            .collect();
        Ok(constants.map_or(Node::List(items), |it| {
            Node::Constant(Value::Json(Json::array(it)))
        }))
    }

    fn object(&mut self, map: &ast::Map<'_>) -> Compiled {
        let members = map.keys.iter().zip(&map.values);
        let members = members.map(|(name, value)| Ok([self.node(name)?, self.node(value)?]));
        let members: Vec<_> = members.collect::<Compiled<_>>()?;
        let names: Vec<_> = (members.iter())
            .filter_map(|[name, _]| match name {
                Node::Constant(name) => Some(name.to_text().into_owned()),
                _ => None,
            })
            .collect();
        if HashSet::<_>::from_iter(&names).len() < members.len() {
            return Ok(Node::Object(members));
        }
        let values = members.into_iter().map(|[_, value]| value);
        Ok(Node::Record(names.into_iter().zip(values).collect()))
    }

    fn slice(&mut self, slice: &ast::Slice<'_>) -> Compiled {
        let of = self.node(&slice.expr)?;
        let [start, stop, step] =
            [&slice.start, &slice.stop, &slice.step].map(|it| self.optional(it.as_ref()));
        Ok(Node::Slice(Box::new([of, start?, stop?, step?])))
    }

    fn unary(&mut self, unary: &ast::UnaryOp<'_>) -> Compiled {
        let operand = self.node(&unary.expr)?;
        Ok(match (&unary.op, operand) {
            (UnaryOpKind::Not, operand) => Node::Not(Box::new(operand)),
            (UnaryOpKind::Neg, Node::Constant(Value::Number(number))) => {
                Node::Constant(Value::Number(-number))
            }
            (UnaryOpKind::Neg, operand) => {
                let zero = Node::Constant(Value::Number(0.into()));
                Node::Binary(Operator::Subtract, Box::new([zero, operand]))
            }
        })
    }

    fn binary(&mut self, binary: &ast::BinOp<'_>) -> Compiled {
        let left = self.node(&binary.left)?;
        Ok(combine(binary.op, left, self.node(&binary.right)?))
    }

    fn comparisons(&mut self, chain: &ast::Compare<'_>) -> Compiled {
        let first = Box::new(self.node(&chain.expr)?);
        let rest = chain.ops.iter().map(|link| {
            let comparison = match link.op {
                CompareOpKind::Eq => Comparison::Equal,
                CompareOpKind::Ne => Comparison::NotEqual,
                CompareOpKind::Lt => Comparison::Less,
                CompareOpKind::Lte => Comparison::AtMost,
                CompareOpKind::Gt => Comparison::Greater,
                CompareOpKind::Gte => Comparison::AtLeast,
                CompareOpKind::In => Comparison::In,
                CompareOpKind::NotIn => Comparison::NotIn,
            };
            Ok((comparison, self.node(&link.expr)?))
        });
        Ok(Node::Compare(first, rest.collect::<Compiled<_>>()?))
    }

    fn choice(&mut self, choice: &ast::IfExpr<'_>) -> Compiled {
        let (then, condition) = (self.node(&choice.true_expr)?, self.node(&choice.test_expr)?);
        let otherwise = self.optional(choice.false_expr.as_ref())?;
        Ok(Node::If(Box::new([condition, then, otherwise])))
    }

    fn function(&mut self, call: &ast::Call<'_>) -> Compiled {
        match &call.expr {
            Expr::Var(function) => self.call(Family::Function, function.id, None, &call.args),
            Expr::GetAttr(method) => Err(CheckError {
                cause: format!(
                    "unknown function `.{}()`: values have no methods",
                    method.name
                ),
                help: Some(
                    "use a filter or a test: `body | lower`, `body is startingwith('a')`".into(),
                ),
            }),
            _ => Err(CheckError::new("only a function can be called")),
        }
    }

    fn call(
        &mut self,
        family: Family,
        name: &str,
        subject: Option<&Expr<'_>>,
        given: &[CallArg<'_>],
    ) -> Compiled {
        let mut arguments = Vec::new();
        if let Some(subject) = subject {
            arguments.push(Argument::Positional(self.node(subject)?));
        }
        let builtin = family.find(name)?;
        for argument in given {
            arguments.push(self.argument(argument)?);
        }
        self.invocation(builtin, arguments)
    }

    fn argument(&mut self, argument: &CallArg<'_>) -> Compiled<Argument> {
        Ok(match argument {
            CallArg::Pos(value) => Argument::Positional(self.node(value)?),
            CallArg::Kwarg(name, value) => Argument::Named((*name).into(), self.node(value)?),
            CallArg::PosSplat(list) => Argument::Elements(self.node(list)?),
            CallArg::KwargSplat(object) => Argument::Members(self.node(object)?),
        })
    }

    fn invocation(&mut self, builtin: &'static Builtin, mut arguments: Vec<Argument>) -> Compiled {
        if let ("length" | "count", [Argument::Positional(Node::Fold(name))]) =
            (builtin.name, &arguments[..])
        {
            return Ok(Node::FoldLength(name.clone()));
        }
        if let ("md5" | "sha1" | "sha256", [Argument::Positional(of) | Argument::Named(_, of)]) =
            (builtin.name, &mut arguments[..])
        {
            require_members(of);
        }
        let prepared = builtins::prepare(builtin, &arguments, self.namespaces)?;
        if let Prepared::Attributes(attributes) = &prepared {
            (self.reads.paths).extend(attributes.iter().map(|it| Arc::clone(&it.usage)));
        }
        if let Prepared::JsonPath(_, usage) | Prepared::XPath(_, usage) = &prepared {
            self.reads.paths.push(Arc::clone(usage));
        }
        if matches!(builtin.name, "jsonpath" | "xpath" | "xml" | "xml_text") {
            self.reads.names.push(Name::Body);
        }
        if builtin.name == "header" {
            self.reads.names.push(Name::Headers);
        }
        Ok(Node::Call(Box::new(Invocation {
            builtin,
            arguments,
            prepared,
        })))
    }
}

/// Makes the lists and objects that are written out in `node` none if a member is, as a compound key
/// is. Otherwise all the messages that lack those members would share one digest.
fn require_members(node: &mut Node) {
    match node {
        Node::List(items) => items.iter_mut().for_each(require_members),
        Node::Record(members) => members.iter_mut().for_each(|(_, it)| require_members(it)),
        Node::Object(members) => members.iter_mut().flatten().for_each(require_members),
        Node::Call(call) => match (call.builtin.name, call.arguments.first_mut()) {
            ("dict", _) => {}
            ("tojson" | "pprint" | "string" | "sort", Some(Argument::Positional(of))) => {
                return require_members(of);
            }
            _ => return,
        },
        _ => return,
    }
    *node = Node::Compound(Box::new(std::mem::replace(node, Node::List(Vec::new()))));
}

/// A literal, which stays as written where that is not how its value would be printed.
fn number(written: &str) -> Compiled<Value> {
    let number: Decimal =
        (written.parse()).map_err(|cause| CheckError::new(format!("{written:.60} {cause}")))?;
    Ok(match Json::parse(written) {
        Ok(json) if number.to_string() != written => Value::Json(json),
        _ => Value::Number(number),
    })
}

fn combine(kind: BinOpKind, left: Node, right: Node) -> Node {
    let compare =
        |comparison, left, right| Node::Compare(Box::new(left), vec![(comparison, right)]);
    let operator = match kind {
        BinOpKind::Eq => return compare(Comparison::Equal, left, right),
        BinOpKind::Ne => return compare(Comparison::NotEqual, left, right),
        BinOpKind::Lt => return compare(Comparison::Less, left, right),
        BinOpKind::Lte => return compare(Comparison::AtMost, left, right),
        BinOpKind::Gt => return compare(Comparison::Greater, left, right),
        BinOpKind::Gte => return compare(Comparison::AtLeast, left, right),
        BinOpKind::In => return compare(Comparison::In, left, right),
        BinOpKind::ScAnd => return Node::And(Box::new([left, right])),
        BinOpKind::ScOr => return Node::Or(Box::new([left, right])),
        BinOpKind::Add => Operator::Add,
        BinOpKind::Sub => Operator::Subtract,
        BinOpKind::Mul => Operator::Multiply,
        BinOpKind::Div => Operator::Divide,
        BinOpKind::FloorDiv => Operator::FloorDivide,
        BinOpKind::Rem => Operator::Modulo,
        BinOpKind::Pow => Operator::Power,
        BinOpKind::Concat => Operator::Concatenate,
    };
    Node::Binary(operator, Box::new([left, right]))
}
