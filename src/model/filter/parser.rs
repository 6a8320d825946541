//! The grammar of an SQL92 filter. From the loosest to the tightest: OR, AND, NOT, a comparison.

use std::cmp::Ordering;

use super::expression::{Expression, Place};
use super::tokens::{self, Fault, Token};
use crate::model::limits;

pub struct Parsed<'a> {
    pub condition: Expression,
    /// Of the properties, by their numbers.
    pub names: Vec<&'a str>,
    pub comparisons: usize,
}

pub fn parse(expression: &str) -> Result<Parsed<'_>, Fault> {
    if expression.len() > limits::SQL_BYTES {
        return Err(Fault::new(limits::SQL_BYTES, format!("it may have at most {} bytes", limits::SQL_BYTES)));
    }
    let mut parser =
        Parser { tokens: tokens::split(expression)?, next: 0, depth: 0, names: Vec::new(), comparisons: 0 };
    let condition = parser.checked(Parser::any, is_condition, "expected a condition")?;
    match parser.peek() {
        Token::End => Ok(Parsed { condition, names: parser.names, comparisons: parser.comparisons }),
        _ => Err(parser.fault("expected AND, OR, a comparison or the end")),
    }
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    names: Vec<&'a str>,
    comparisons: usize,
}

type Rule<P> = fn(&mut P) -> Result<Expression, Fault>;

impl<'a> Parser<'a> {
    fn any(&mut self) -> Result<Expression, Fault> {
        self.joined("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Result<Expression, Fault> {
        self.joined("AND", Self::negation, Expression::All)
    }

    fn joined(
        &mut self,
        keyword: &'static str,
        part: Rule<Self>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Expression, Fault> {
        let (at, first) = (self.position(), part(self)?);
        if self.peek() != Token::Fixed(keyword) {
            return Ok(first);
        }
        let mut parts = vec![Some(first).filter(is_condition).ok_or_else(|| Fault::new(at, "expected a condition"))?];
        while self.takes(keyword) {
            parts.push(self.checked(part, is_condition, "expected a condition")?);
        }
        Ok(join(parts))
    }

    fn negation(&mut self) -> Result<Expression, Fault> {
        match self.peek() {
            Token::Fixed("NOT") => {
                self.nested(|it| Ok(it.checked(Self::negation, is_condition, "expected a condition")?.negated_if(true)))
            }
            _ => self.comparison(),
        }
    }

    fn comparison(&mut self) -> Result<Expression, Fault> {
        if self.peek() != Token::Fixed("(") {
            self.count_comparison()?;
        }
        let (at, left) = (self.position(), self.operand()?);
        let is_negated = self.takes("NOT");
        let operator = match self.peek() {
            Token::Fixed(operator @ ("BETWEEN" | "IN" | "CONTAINS" | "STARTSWITH" | "ENDSWITH")) => operator,
            _ if is_negated => return Err(self.fault("expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
            Token::Fixed(operator @ ("=" | "<>" | "<" | "<=" | ">" | ">=" | "IS")) => operator,
            _ => return Ok(left),
        };
        if matches!(operator, "<" | "<=" | ">" | ">=" | "BETWEEN") && !has_order(&left) {
            return Err(Fault::new(at, ONLY_NUMBERS));
        }
        self.next += 1;
        let less = |left, right| Expression::Ordered(Ordering::Less as i8, Box::new([left, right]));
        let greater = |left, right| Expression::Ordered(Ordering::Greater as i8, Box::new([left, right]));
        Ok(match (operator, left) {
            ("=" | "<>", left) => Expression::Equal(Box::new([left, self.operand()?])).negated_if(operator == "<>"),
            ("<" | ">=", left) => less(left, self.number()?).negated_if(operator == ">="),
            (">" | "<=", left) => greater(left, self.number()?).negated_if(operator == "<="),
            ("IS", left) => {
                let is_negated = self.takes("NOT");
                self.expect("NULL")?;
                Expression::IsNull(Box::new(left)).negated_if(is_negated)
            }
            ("BETWEEN", left) => {
                let [low, high] = self.range()?;
                Expression::Any(vec![less(left.clone(), low), greater(left, high)]).negated_if(!is_negated)
            }
            ("IN", Expression::Property(number)) => Expression::one_of(number, self.list()?).negated_if(is_negated),
            ("IN", _) => return Err(Fault::new(at, "expected a property before IN")),
            (_, left) => {
                let place = match operator {
                    "STARTSWITH" => Place::Start,
                    "ENDSWITH" => Place::End,
                    _ => Place::Anywhere,
                };
                Expression::Has { whole: Box::new(left), part: self.text()?, place, is_negated }
            }
        })
    }

    fn range(&mut self) -> Result<[Expression; 2], Fault> {
        let (at, low) = (self.position(), self.number()?);
        self.expect("AND")?;
        let range = [low, self.number()?];
        let is_constant = !range.iter().any(|end| matches!(end, Expression::Property(_)));
        if is_constant && Expression::Ordered(Ordering::Greater as i8, Box::new(range.clone())).holds(&[]) {
            return Err(Fault::new(at, "the range ends before it starts"));
        }
        Ok(range)
    }

    fn list(&mut self) -> Result<Vec<Box<str>>, Fault> {
        self.expect("(")?;
        let mut texts = vec![self.text()?];
        while self.takes(",") {
            texts.push(self.text()?);
        }
        self.expect(")").map(|()| texts)
    }

    fn text(&mut self) -> Result<Box<str>, Fault> {
        let Token::Text(text) = self.peek() else { return Err(self.fault("expected a text in single quotes")) };
        self.next += 1;
        Ok(text.replace("''", "'").into())
    }

    fn number(&mut self) -> Result<Expression, Fault> {
        self.checked(Self::operand, has_order, ONLY_NUMBERS)
    }

    fn operand(&mut self) -> Result<Expression, Fault> {
        let is_negative = self.takes("-");
        let is_signed = is_negative || self.takes("+");
        let operand = match self.peek() {
            Token::Whole(number) => {
                let number = if is_negative { 0_i64.checked_sub_unsigned(number) } else { number.try_into().ok() };
                Expression::Whole(number.ok_or_else(|| self.fault("this number is too large"))?)
            }
            Token::Real(number) => Expression::Real(if is_negative { -number } else { number }),
            _ if is_signed => return Err(self.fault("expected a number")),
            Token::Text(_) => return self.text().map(Expression::Text),
            Token::Fixed("(") => return self.nested(|it| it.any().and_then(|inner| it.expect(")").map(|()| inner))),
            Token::Fixed(truth @ ("TRUE" | "FALSE")) => Expression::Truth(truth == "TRUE"),
            Token::Fixed("NULL") => return Err(self.fault("nothing can be compared with NULL; write IS NULL")),
            Token::Name(name) => {
                let known = self.names.iter().position(|&other| other == name);
                self.names.extend(known.is_none().then_some(name));
                Expression::Property(known.unwrap_or(self.names.len() - 1))
            }
            _ => return Err(self.fault("expected a property or a value")),
        };
        self.next += 1;
        Ok(operand)
    }

    /// Passes over the token that opens a level.
    fn nested(&mut self, rule: Rule<Self>) -> Result<Expression, Fault> {
        if self.depth == limits::SQL_DEPTH {
            return Err(self.fault(format!("parentheses and NOT may nest {} deep at most", limits::SQL_DEPTH)));
        }
        (self.next, self.depth) = (self.next + 1, self.depth + 1);
        rule(self).inspect(|_| self.depth -= 1)
    }

    fn count_comparison(&mut self) -> Result<(), Fault> {
        self.comparisons += 1;
        match self.comparisons <= limits::SQL_COMPARISONS {
            true => Ok(()),
            false => Err(self.fault(format!("it may have at most {} comparisons", limits::SQL_COMPARISONS))),
        }
    }

    fn checked(&mut self, rule: Rule<Self>, is_fit: fn(&Expression) -> bool, cause: &str) -> Result<Expression, Fault> {
        let at = self.position();
        Some(rule(self)?).filter(is_fit).ok_or_else(|| Fault::new(at, cause))
    }

    fn expect(&mut self, fixed: &'static str) -> Result<(), Fault> {
        if self.takes(fixed) { Ok(()) } else { Err(self.fault(format!("expected {fixed:?}"))) }
    }

    fn takes(&mut self, fixed: &'static str) -> bool {
        let is_there = self.peek() == Token::Fixed(fixed);
        self.next += usize::from(is_there);
        is_there
    }

    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].1
    }

    fn position(&self) -> usize {
        self.tokens[self.next].0
    }

    fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(self.position(), cause)
    }
}

const ONLY_NUMBERS: &str = "only numbers and properties have an order";

fn is_condition(expression: &Expression) -> bool {
    !matches!(expression, Expression::Whole(_) | Expression::Real(_) | Expression::Text(_))
}

fn has_order(expression: &Expression) -> bool {
    matches!(expression, Expression::Whole(_) | Expression::Real(_) | Expression::Property(_))
}
