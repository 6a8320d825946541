//! The words of an SQL92 filter.

use crate::model::Refusal;
use crate::model::names::excerpt;

/// The longer first.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];
const KEYWORDS: [&str; 12] =
    ["NOT", "AND", "OR", "BETWEEN", "IN", "TRUE", "FALSE", "NULL", "IS", "CONTAINS", "STARTSWITH", "ENDSWITH"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A symbol, or a keyword in upper case.
    Fixed(&'static str),
    Name(&'a str),
    /// Between its quotes, with those inside still doubled.
    Text(&'a str),
    Whole(u64),
    Real(f64),
    End,
}

pub struct Fault {
    /// In bytes.
    pub at: usize,
    pub cause: String,
}

impl Fault {
    pub fn new(at: usize, cause: impl Into<String>) -> Self {
        Self { at, cause: cause.into() }
    }

    pub fn refusal(self, expression: &str) -> Refusal {
        let (before, rest) = expression.split_at(expression.floor_char_boundary(self.at));
        let found = if rest.is_empty() { "the end".to_owned() } else { excerpt(&rest[..rest.floor_char_boundary(20)]) };
        Refusal::IllegalFilter(format!("{}, at position {} ({found})", self.cause, before.chars().count() + 1))
    }
}

/// Each with where it starts. The last is [`Token::End`].
pub fn split(expression: &str) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), expression);
    loop {
        rest = rest.trim_ascii_start();
        let at = expression.len() - rest.len();
        if rest.starts_with("--") {
            rest = rest.trim_start_matches(|it| !matches!(it, '\n' | '\r'));
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or_else(|| Fault::new(at, "the comment is not closed"))?.1;
        } else {
            let (token, len) = first(rest).map_err(|cause| Fault::new(at, cause))?;
            tokens.push((at, token));
            if token == Token::End {
                return Ok(tokens);
            }
            rest = &rest[len..];
        }
    }
}

/// With its length.
fn first(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    match text.as_bytes() {
        [] => Ok((Token::End, 0)),
        [b'\'', ..] => quoted(text).ok_or("the text is not closed"),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text).ok_or("this is no number, or one too large"),
        [start, ..] if is_in_name(*start) => {
            let word = &text[..text.bytes().take_while(|&byte| is_in_name(byte)).count()];
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
            Ok((keyword.map_or(Token::Name(word), Token::Fixed), word.len()))
        }
        _ => {
            let symbol = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol));
            symbol.map(|symbol| (Token::Fixed(symbol), symbol.len())).ok_or("this character has no meaning here")
        }
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn quoted(text: &str) -> Option<(Token<'_>, usize)> {
    let mut len = 0;
    while text[len..].starts_with('\'') {
        len += 2 + text[len + 1..].find('\'')?;
    }
    Some((Token::Text(&text[1..len - 1]), len))
}

fn number(text: &str) -> Option<(Token<'_>, usize)> {
    let bytes = text.as_bytes();
    let digits_from = |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits_from(0);
    let mut len = if bytes.get(whole) == Some(&b'.') { digits_from(whole + 1) } else { whole };
    if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = bytes[len..] {
        len = digits_from(len + 2);
    }
    if len > whole {
        return text[..len].parse().ok().filter(|it: &f64| it.is_finite()).map(|it| (Token::Real(it), len));
    }
    Some((Token::Whole(text[..len].parse().ok()?), len + usize::from(matches!(bytes.get(len), Some(b'l' | b'L')))))
}
