//! Reads a condition's text into sqlparser's tree.

use sqlparser::ast::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::rule::field::Vocabulary;
use crate::rule::wildcards::is_name_character;

/// A chain of operators is a tree as deep as it is long, and dropping that tree recurses.
const MOST_BYTES: usize = 16 << 10;
pub const MOST_DEPTH: usize = 32;
pub const TOO_DEEP: &str = "the condition nests more than 32 deep (write it with fewer brackets)";

/// Standard SQL, with names in any alphabet.
#[derive(Debug)]
struct Conditions;

impl Dialect for Conditions {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        is_name_character(character)
    }
}

pub fn parse(sql: &str, vocabulary: &Vocabulary<'_>) -> Result<Expr, String> {
    if sql.trim().is_empty() {
        return Err("the condition is empty (leave `where` out to take every message)".into());
    }
    if sql.len() > MOST_BYTES {
        return Err("the condition is longer than 16 KiB (share it out between routes)".into());
    }
    let mut tokens = Tokenizer::new(&Conditions, sql).tokenize_with_location().map_err(|error| not_sql(&error))?;
    refuse_bare_hyphens(&tokens)?;
    for token in &mut tokens {
        // A wildcard may well be named `user` or `interval`.
        if let Token::Word(word) = &mut token.token
            && vocabulary.knows(&word.value)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    let mut parser = Parser::new(&Conditions).with_recursion_limit(MOST_DEPTH).with_tokens_with_locations(tokens);
    let expression = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => TOO_DEEP.into(),
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => not_sql(&cause),
    })?;
    match parser.peek_token().token {
        Token::EOF => Ok(expression),
        extra => Err(format!("`{extra}` follows a whole condition (join conditions with AND or OR)")),
    }
}

/// The line and column that sqlparser names would be taken for the file's.
fn not_sql(cause: &dyn ToString) -> String {
    let cause = cause.to_string().replace(" at Line: 1, Column: ", " at character ").replace("EOF", "the end");
    format!("this is not a SQL condition: {cause} (one looks like `payload.speed > 80 AND topic <> 'lab'`)")
}

/// To SQL `payload.signal-1` is a subtraction, which would be NULL for ever without a word of warning.
fn refuse_bare_hyphens(tokens: &[TokenWithSpan]) -> Result<(), String> {
    for window in tokens.array_windows::<4>() {
        if let [Token::Period, Token::Word(key), Token::Minus, after] = window.each_ref().map(|token| &token.token)
            && key.quote_style.is_none()
        {
            let after = match after {
                Token::Word(word) if word.value != "payload" && word.value != "headers" => &word.value,
                Token::Number(digits, _) => digits.trim_end_matches('.'),
                _ => continue,
            };
            return Err(format!(
                "`{key}-{after}` has two meanings (write `\"{key}-{after}\"` for a name, or `{key} - {after}` to subtract)"
            ));
        }
    }
    Ok(())
}
