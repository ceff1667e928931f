//! A route's `where`, as a tree that is evaluated with SQL's three-valued logic.

mod compile;
mod syntax;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::thread;

use regex::bytes::Regex;

use super::field::{Field, Scope, Vocabulary};
use super::json::Kind;
use super::value::{Arithmetic, Number, Value};

/// sqlparser's frames are so large that its recursion limit alone does not protect an ordinary thread's stack.
const PARSER_STACK_BYTES: usize = 32 << 20;

pub struct Condition(Term);

impl Condition {
    pub fn compile(sql: &str, vocabulary: &mut Vocabulary<'_>) -> Result<Self, String> {
        let read = || compile::condition(&syntax::parse(sql, vocabulary)?, vocabulary).map(Self);
        thread::scope(|threads| {
            let reader = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(threads, read);
            let reader = reader.map_err(|cause| format!("cannot start a thread to read the condition: {cause}"))?;
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn holds(&self, scope: &Scope<'_>) -> bool {
        self.0.truth(scope) == Some(true)
    }
}

enum Term {
    Constant(Constant),
    Field(Field),
    Not(Box<Term>),
    All(Vec<Term>),
    Any(Vec<Term>),
    IsNull(Box<Term>),
    /// `IS TRUE` or `IS FALSE`.
    Is(Box<Term>, bool),
    Distinct(Box<[Term; 2]>),
    Compare(Box<[Term; 2]>, fn(Ordering) -> bool),
    Between(Box<[Term; 3]>),
    In(Box<Term>, Vec<Term>),
    Like(Box<Term>, Regex),
    Arithmetic(Box<[Term; 2]>, Arithmetic),
    Concatenate(Box<[Term; 2]>),
    Call(Function, Box<Term>),
    Coalesce(Vec<Term>),
}

enum Constant {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
}

#[derive(Clone, Copy)]
enum Function {
    Lower,
    Upper,
    Trim,
    Length,
    Abs,
    Round,
    Floor,
    Ceil,
}

impl Term {
    fn truth(&self, scope: &Scope<'_>) -> Option<bool> {
        self.value(scope).truth()
    }

    fn value<'a>(&'a self, scope: &Scope<'a>) -> Value<'a> {
        match self {
            Self::Constant(Constant::Null) => Value::Null,
            Self::Constant(Constant::Bool(truth)) => Value::Bool(*truth),
            Self::Constant(Constant::Number(number)) => Value::Number(*number),
            Self::Constant(Constant::Text(text)) => Value::Text(text.as_bytes().into()),
            Self::Field(field) => scope.value(field),
            Self::Not(term) => term.truth(scope).map(|truth| !truth).into(),
            Self::All(terms) => decided_by(false, terms.iter().map(|term| term.truth(scope))),
            Self::Any(terms) => decided_by(true, terms.iter().map(|term| term.truth(scope))),
            Self::IsNull(term) => Value::Bool(term.value(scope).is_null()),
            Self::Is(term, truth) => Value::Bool(term.truth(scope) == Some(*truth)),
            Self::Distinct(pair) => {
                let (left, right) = (pair[0].value(scope), pair[1].value(scope));
                Value::Bool(!(left.is_null() && right.is_null()) && left.compare(&right) != Some(Ordering::Equal))
            }
            Self::Compare(pair, accepts) => pair[0].value(scope).compare(&pair[1].value(scope)).map(accepts).into(),
            Self::Between(terms) => {
                let [value, low, high] = terms.each_ref().map(|term| term.value(scope));
                let bounds = [value.compare(&low).map(Ordering::is_ge), value.compare(&high).map(Ordering::is_le)];
                decided_by(false, bounds.into_iter())
            }
            Self::In(term, list) => {
                let value = term.value(scope);
                decided_by(true, list.iter().map(|item| value.compare(&item.value(scope)).map(Ordering::is_eq)))
            }
            Self::Like(term, pattern) => term.value(scope).into_text().map(|text| pattern.is_match(&text)).into(),
            Self::Arithmetic(pair, operation) => {
                let operands = pair[0].value(scope).number().zip(pair[1].value(scope).number());
                operands.and_then(|(left, right)| left.combine(*operation, right)).into()
            }
            Self::Concatenate(pair) => match pair[0].value(scope).into_text().zip(pair[1].value(scope).into_text()) {
                Some((left, right)) => Value::Text([left, right].concat().into()),
                None => Value::Null,
            },
            Self::Call(function, term) => function.call(term.value(scope)).unwrap_or(Value::Null),
            Self::Coalesce(terms) => {
                terms.iter().map(|term| term.value(scope)).find(|value| !value.is_null()).unwrap_or(Value::Null)
            }
        }
    }
}

/// One false decides an AND, and one true an OR. Without it, one unknown makes the whole unknown.
fn decided_by(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Value<'static> {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Value::Bool(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result.into()
}

impl Function {
    fn call(self, argument: Value<'_>) -> Option<Value<'_>> {
        let rewritten = |argument: Value<'_>, rewrite: fn(&str) -> String| {
            let text = rewrite(str::from_utf8(&argument.into_text()?).ok()?);
            Some(Value::Text(Cow::Owned(text.into_bytes())))
        };
        match self {
            Self::Lower => rewritten(argument, str::to_lowercase),
            Self::Upper => rewritten(argument, str::to_uppercase),
            Self::Trim => rewritten(argument, |text| text.trim().into()),
            Self::Length => length(argument).map(|length| Value::integer(length as u64)),
            Self::Abs => Some(Value::Number(argument.number()?.abs())),
            Self::Round => Some(Value::Number(argument.number()?.rounded(f64::round))),
            Self::Floor => Some(Value::Number(argument.number()?.rounded(f64::floor))),
            Self::Ceil => Some(Value::Number(argument.number()?.rounded(f64::ceil))),
        }
    }
}

fn length(value: Value<'_>) -> Option<usize> {
    match value {
        Value::Nested(array) if array.kind() == Kind::Array => Some(array.elements().count()),
        Value::Nested(object) => Some(object.members().count()),
        scalar => Some(str::from_utf8(&scalar.into_text()?).ok()?.chars().count()),
    }
}
