//! Turns sqlparser's tree into [`Term`]s, and refuses the SQL that a condition does not have.

use std::cmp::Ordering;

use regex::bytes::RegexBuilder;
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CeilFloorKind, DateTimeField, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, InTarget, Subscript, UnaryOperator,
};

use super::syntax::{MOST_DEPTH, TOO_DEEP};
use super::{Constant, Function, Term};
use crate::rule::field::{Field, Vocabulary};
use crate::rule::json::Step;
use crate::rule::value::{Arithmetic, Number};
use crate::spelling::did_you_mean;

const UNSUPPORTED: &str = "a condition cannot have this SQL (it has comparisons, AND, OR, NOT, IS NULL, IN, BETWEEN, \
                           LIKE, arithmetic and a few functions)";
const FUNCTIONS: [&str; 9] = ["abs", "ceil", "coalesce", "floor", "length", "lower", "round", "trim", "upper"];

pub fn condition(expression: &Expr, vocabulary: &mut Vocabulary<'_>) -> Result<Term, String> {
    Compiler { vocabulary, depth: 0 }.truth(expression)
}

struct Compiler<'a, 'v> {
    vocabulary: &'a mut Vocabulary<'v>,
    depth: usize,
}

impl Compiler<'_, '_> {
    /// A term that has to be true or false.
    fn truth(&mut self, expression: &Expr) -> Result<Term, String> {
        match self.term(expression)? {
            Term::Constant(Constant::Number(_) | Constant::Text(_))
            | Term::Field(Field::Topic | Field::Now | Field::NowMs)
            | Term::Arithmetic(..)
            | Term::Concatenate(_)
            | Term::Call(..) => Err("a value stands where true or false is needed (compare it with something)".into()),
            term => Ok(term),
        }
    }

    fn term(&mut self, expression: &Expr) -> Result<Term, String> {
        if self.depth > MOST_DEPTH {
            return Err(TOO_DEEP.into());
        }
        self.depth += 1;
        let term = self.translate(expression);
        self.depth -= 1;
        term
    }

    fn boxed(&mut self, expression: &Expr) -> Result<Box<Term>, String> {
        self.term(expression).map(Box::new)
    }

    fn pair(&mut self, left: &Expr, right: &Expr) -> Result<Box<[Term; 2]>, String> {
        Ok(Box::new([self.term(left)?, self.term(right)?]))
    }

    fn translate(&mut self, expression: &Expr) -> Result<Term, String> {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        Ok(match expression {
            Expr::Nested(inner) => self.term(inner)?,
            Expr::Value(value) => Term::Constant(constant(&value.value)?),
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } => {
                self.field(expression)?
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, self.truth(expr)?),
            Expr::UnaryOp { op: sign @ (UnaryOperator::Plus | UnaryOperator::Minus), expr } => {
                let operation = if *sign == UnaryOperator::Plus { Arithmetic::Add } else { Arithmetic::Subtract };
                let zero = Term::Constant(Constant::Number(Number::Integer(0)));
                Term::Arithmetic(Box::new([zero, self.term(expr)?]), operation)
            }
            Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Term::All(self.chain(expression, op)?),
            Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Term::Any(self.chain(expression, op)?),
            Expr::BinaryOp { left, op, right } => binary(op, self.pair(left, right)?)?,
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => Term::IsNull(self.boxed(inner)?),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => negated_if(true, Term::IsNull(self.boxed(inner)?)),
            Expr::IsTrue(inner) => Term::Is(self.boxed(inner)?, true),
            Expr::IsFalse(inner) => Term::Is(self.boxed(inner)?, false),
            Expr::IsNotTrue(inner) => negated_if(true, Term::Is(self.boxed(inner)?, true)),
            Expr::IsNotFalse(inner) => negated_if(true, Term::Is(self.boxed(inner)?, false)),
            Expr::IsDistinctFrom(left, right) => Term::Distinct(self.pair(left, right)?),
            Expr::IsNotDistinctFrom(left, right) => negated_if(true, Term::Distinct(self.pair(left, right)?)),
            Expr::Between { expr, negated, low, high } => {
                negated_if(*negated, Term::Between(Box::new([self.term(expr)?, self.term(low)?, self.term(high)?])))
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let list = list.iter().map(|item| self.term(item)).collect::<Result<_, _>>()?;
                negated_if(*negated, Term::In(self.boxed(expr)?, list))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let regex = like(pattern, escape_char.as_deref(), matches!(expression, Expr::ILike { .. }))?;
                negated_if(*negated, Term::Like(self.boxed(expr)?, regex))
            }
            Expr::Floor { expr, field } if *field == WHOLE => Term::Call(Function::Floor, self.boxed(expr)?),
            Expr::Ceil { expr, field } if *field == WHOLE => Term::Call(Function::Ceil, self.boxed(expr)?),
            Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                Term::Call(Function::Trim, self.boxed(expr)?)
            }
            Expr::Function(call) => self.call(call)?,
            _ => return Err(UNSUPPORTED.into()),
        })
    }

    /// `a OR b OR c` arrives nested to the left. As a list it may be longer than a condition may be deep.
    fn chain(&mut self, mut expression: &Expr, operator: &BinaryOperator) -> Result<Vec<Term>, String> {
        let mut operands = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expression
            && op == operator
        {
            operands.push(&**right);
            expression = left;
        }
        operands.push(expression);
        operands.into_iter().rev().map(|operand| self.truth(operand)).collect()
    }

    fn field(&mut self, expression: &Expr) -> Result<Term, String> {
        let mut path = Vec::new();
        add_steps(expression, &mut path)?;
        let Step::Key(name) = path.remove(0) else { return Err(UNSUPPORTED.into()) };
        if matches!(expression, Expr::Identifier(Ident { quote_style: Some(_), .. })) && !self.vocabulary.knows(&name) {
            return Err(format!("`\"{name}\"` is not known (text goes in single quotes: `'{name}'`)"));
        }
        self.vocabulary.resolve(&name, path).map(Term::Field)
    }

    fn call(&mut self, call: &ast::Function) -> Result<Term, String> {
        let name = call.name.to_string().to_lowercase();
        let function = match name.as_str() {
            "abs" => Some(Function::Abs),
            "length" => Some(Function::Length),
            "lower" => Some(Function::Lower),
            "round" => Some(Function::Round),
            "upper" => Some(Function::Upper),
            "coalesce" => None,
            "ceil" | "floor" | "trim" => return Err(format!("`{name}` takes one value")),
            _ => {
                let fix =
                    did_you_mean(&name, FUNCTIONS).unwrap_or_else(|| format!("there are {}", FUNCTIONS.join(", ")));
                return Err(format!("there is no function `{name}` ({fix})"));
            }
        };
        let FunctionArguments::List(list) = &call.args else { return Err(UNSUPPORTED.into()) };
        let arguments = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) if call.over.is_none() => self.term(argument),
            _ => Err(UNSUPPORTED.into()),
        });
        let mut arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        match (function, arguments.len()) {
            (Some(function), 1) => Ok(Term::Call(function, Box::new(arguments.remove(0)))),
            (Some(_), _) => Err(format!("`{name}` takes one value")),
            (None, 0) => Err("`coalesce` takes at least one value".into()),
            (None, _) => Ok(Term::Coalesce(arguments)),
        }
    }
}

fn negated_if(is_negated: bool, term: Term) -> Term {
    if is_negated { Term::Not(Box::new(term)) } else { term }
}

fn binary(operator: &BinaryOperator, pair: Box<[Term; 2]>) -> Result<Term, String> {
    Ok(match operator {
        BinaryOperator::Eq | BinaryOperator::NotEq if matches!(pair[1], Term::Constant(Constant::Null)) => {
            return Err("a comparison with NULL is never true (write `IS NULL` or `IS NOT NULL`)".into());
        }
        BinaryOperator::Eq => Term::Compare(pair, Ordering::is_eq),
        BinaryOperator::NotEq => Term::Compare(pair, Ordering::is_ne),
        BinaryOperator::Lt => Term::Compare(pair, Ordering::is_lt),
        BinaryOperator::LtEq => Term::Compare(pair, Ordering::is_le),
        BinaryOperator::Gt => Term::Compare(pair, Ordering::is_gt),
        BinaryOperator::GtEq => Term::Compare(pair, Ordering::is_ge),
        BinaryOperator::Plus => Term::Arithmetic(pair, Arithmetic::Add),
        BinaryOperator::Minus => Term::Arithmetic(pair, Arithmetic::Subtract),
        BinaryOperator::Multiply => Term::Arithmetic(pair, Arithmetic::Multiply),
        BinaryOperator::Divide => Term::Arithmetic(pair, Arithmetic::Divide),
        BinaryOperator::Modulo => Term::Arithmetic(pair, Arithmetic::Remainder),
        BinaryOperator::StringConcat => Term::Concatenate(pair),
        _ => return Err(format!("a condition has no `{operator}` (join conditions with AND or OR)")),
    })
}

fn constant(value: &ast::Value) -> Result<Constant, String> {
    match value {
        ast::Value::Null => Ok(Constant::Null),
        ast::Value::Boolean(truth) => Ok(Constant::Bool(*truth)),
        ast::Value::SingleQuotedString(text) => Ok(Constant::Text(text.clone())),
        ast::Value::Number(digits, _) => {
            Number::parse(digits.as_bytes()).map(Constant::Number).ok_or_else(|| format!("{digits} is out of range"))
        }
        ast::Value::Placeholder(name) if name.starts_with('$') => {
            Err(format!("`{name}` is how a template says it (a condition has its names without `$`)"))
        }
        _ => Err(UNSUPPORTED.into()),
    }
}

/// Adds at least one step.
fn add_steps(expression: &Expr, path: &mut Vec<Step>) -> Result<(), String> {
    match expression {
        Expr::Identifier(name) => path.push(Step::Key(name.value.clone())),
        Expr::CompoundIdentifier(names) => path.extend(names.iter().map(|name| Step::Key(name.value.clone()))),
        Expr::CompoundFieldAccess { root, access_chain } => {
            add_steps(root, path)?;
            for access in access_chain {
                match access {
                    AccessExpr::Dot(key) => add_steps(key, path)?,
                    AccessExpr::Subscript(subscript) => path.push(subscript_step(subscript)?),
                }
            }
        }
        _ => return Err(UNSUPPORTED.into()),
    }
    Ok(())
}

fn subscript_step(subscript: &Subscript) -> Result<Step, String> {
    let step = match subscript {
        Subscript::Index { index: Expr::Value(index) } => match &index.value {
            ast::Value::Number(digits, _) => digits.parse().ok().map(Step::Index),
            ast::Value::SingleQuotedString(key) => Some(Step::Key(key.clone())),
            _ => None,
        },
        Subscript::Index { index: Expr::Identifier(Ident { value, quote_style: Some(_), .. }) } => {
            Some(Step::Key(value.clone()))
        }
        _ => None,
    };
    step.ok_or_else(|| "square brackets hold a position from 0, or a key in quotes".into())
}

/// As a regular expression, a pattern matches in linear time whatever the payload holds.
fn like(pattern: &Expr, escape: Option<&Expr>, ignores_case: bool) -> Result<regex::bytes::Regex, String> {
    let quoted = |expression: &Expr| match expression {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Ok(text.clone()),
        _ => Err("LIKE takes its pattern in single quotes, as in `LIKE 'press-%'`"),
    };
    let escape = escape.map(quoted).transpose()?;
    let escape = escape.map(|text| text.parse::<char>()).transpose().map_err(|_| "ESCAPE takes one character")?;
    let pattern = quoted(pattern)?;
    let mut characters = pattern.chars();
    let mut regex = String::from("^");
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let escaped = characters.next().ok_or("the pattern ends with its escape character")?;
                regex += &regex::escape(&escaped.to_string());
            }
            '%' => regex += "(?s-u:.)*",
            '_' => regex += "(?s:.)",
            _ => regex += &regex::escape(&character.to_string()),
        }
    }
    let built = RegexBuilder::new(&(regex + "$")).case_insensitive(ignores_case).build();
    built.map_err(|_| "the pattern of LIKE is too long".into())
}
