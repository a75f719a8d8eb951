//! The grammar of selectors. Every parser takes the spaces that follow what it reads.

use std::cmp::Ordering;

use regex::bytes::RegexBuilder;
use winnow::{
    ModalResult, Parser, Stateful,
    ascii::multispace0,
    combinator::{alt, cut_err, delimited, eof, fail, opt, preceded, repeat, separated, terminated},
    error::{ContextError, ErrMode},
    token::{one_of, take_till, take_while},
};

use super::{Condition, Number, Operand, SelectorError};

const DEPTH_MAX: usize = 32;
const PATTERN_BYTES_MAX: usize = 256 << 10;
const QUOTED_CHARACTERS: usize = 20;
const RESERVED: [&str; 11] = ["AND", "OR", "NOT", "IN", "BETWEEN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];

#[derive(Debug, Default)]
struct State {
    names: Vec<String>,
    depth: usize,
}

type Input<'a> = Stateful<&'a str, State>;
type Fault = ContextError<&'static str>;
type Parsed<T> = ModalResult<T, Fault>;

pub(super) fn parse(text: &str) -> Result<(Condition, Vec<String>), SelectorError> {
    let mut input = Input { input: text, state: State::default() };
    match delimited(multispace0, disjunction, must(eof, "AND, OR or the end")).parse_next(&mut input) {
        Ok(condition) => Ok((condition, input.state.names)),
        Err(error) => {
            let near: String = input.chars().take(QUOTED_CHARACTERS).collect();
            let expected = error.into_inner().ok().and_then(|fault| fault.context().next().copied());
            Err(SelectorError::Syntax {
                position: text.chars().count() - input.chars().count() + 1,
                place: if near.is_empty() { "its end".into() } else { format!("before {near:?}") },
                expected: expected.unwrap_or("a condition").into(),
            })
        }
    }
}

/// Fails for good, at the place where the parser began.
fn must<'a, T>(
    parser: impl Parser<Input<'a>, T, ErrMode<Fault>>,
    expected: &'static str,
) -> impl Parser<Input<'a>, T, ErrMode<Fault>> {
    let mut parser = opt(parser);
    move |input: &mut Input<'a>| match parser.parse_next(input)? {
        Some(parsed) => Ok(parsed),
        None => cut_err(fail.context(expected)).parse_next(input),
    }
}

fn symbol<'a>(text: &'static str) -> impl Parser<Input<'a>, &'a str, ErrMode<Fault>> {
    terminated(text, multispace0)
}

fn word<'a>(input: &mut Input<'a>) -> Parsed<&'a str> {
    let rest = take_while(0.., |it: char| it.is_alphanumeric() || "_$.".contains(it));
    terminated((one_of(|it: char| it.is_alphabetic() || "_$".contains(it)), rest).take(), multispace0).parse_next(input)
}

fn keyword<'a>(text: &'static str) -> impl Parser<Input<'a>, &'a str, ErrMode<Fault>> {
    word.verify(move |word: &str| word.eq_ignore_ascii_case(text))
}

/// A quote within is written twice.
fn quoted(quote: char, input: &mut Input<'_>) -> Parsed<String> {
    let piece = delimited(quote, take_till(0.., quote), must(quote, "a closing quote"));
    let pieces: Vec<&str> = terminated(repeat(1.., piece), multispace0).parse_next(input)?;
    Ok(pieces.join(&quote.to_string()))
}

fn string(input: &mut Input<'_>) -> Parsed<String> {
    quoted('\'', input)
}

fn number(input: &mut Input<'_>) -> Parsed<Number> {
    let digits = || take_while(1.., |it: char| it.is_alphanumeric() || it == '.');
    let sign = || one_of(['+', '-']);
    let text = (opt(sign()), digits(), opt((sign(), digits()))).take();
    terminated(text.verify_map(|text: &str| Number::read(text.as_bytes())), multispace0).parse_next(input)
}

fn slot(input: &mut Input<'_>) -> Parsed<Operand> {
    let bare = word.verify(|word: &str| !RESERVED.iter().any(|it| word.eq_ignore_ascii_case(it)));
    let bare = bare.map(|word| (word != "key").then(|| word.to_owned()));
    let Some(name) = alt((bare, |input: &mut Input<'_>| quoted('"', input).map(Some))).parse_next(input)? else {
        return Ok(Operand::Slot(0));
    };
    let names = &mut input.state.names;
    let index = names.iter().position(|known| *known == name).unwrap_or(names.len());
    names.extend((index == names.len()).then_some(name));
    Ok(Operand::Slot(1 + index))
}

fn operand(input: &mut Input<'_>) -> Parsed<Operand> {
    let boolean = alt((keyword("TRUE").value(true), keyword("FALSE").value(false))).map(Operand::Boolean);
    let any = alt((slot, string.map(Operand::Text), boolean, number.map(Operand::Number)));
    must(any, "a property, a 'string', a number, TRUE or FALSE").parse_next(input)
}

fn disjunction(input: &mut Input<'_>) -> Parsed<Condition> {
    let conjunction = separated(1.., negation, keyword("AND")).map(Condition::All);
    separated(1.., conjunction, keyword("OR")).map(Condition::Any).parse_next(input)
}

fn negation(input: &mut Input<'_>) -> Parsed<Condition> {
    if input.state.depth > DEPTH_MAX {
        return must(fail, "less nesting; the limit is a depth of 32").parse_next(input);
    }
    input.state.depth += 1;
    let negated = preceded(keyword("NOT"), negation).map(|condition| Condition::Not(condition.into()));
    let enclosed = delimited(symbol("("), disjunction, must(symbol(")"), "AND, OR or )"));
    let condition = alt((negated, enclosed, predicate)).parse_next(input)?;
    input.state.depth -= 1;
    Ok(condition)
}

fn comparison(input: &mut Input<'_>) -> Parsed<fn(Ordering) -> bool> {
    let sign = |text, is_met: fn(Ordering) -> bool| symbol(text).value(is_met);
    let longer = (
        sign("<>", Ordering::is_ne),
        sign("!=", Ordering::is_ne),
        sign("<=", Ordering::is_le),
        sign(">=", Ordering::is_ge),
    );
    alt((alt(longer), sign("=", Ordering::is_eq), sign("<", Ordering::is_lt), sign(">", Ordering::is_gt)))
        .parse_next(input)
}

fn predicate(input: &mut Input<'_>) -> Parsed<Condition> {
    let left = operand(input)?;
    let compared = |is_met: fn(Ordering) -> bool, right| Condition::Compare(left.clone(), is_met, right);
    if let Some((is_met, right)) = opt((comparison, operand)).parse_next(input)? {
        return Ok(compared(is_met, right));
    }
    let is_null = delimited(keyword("IS"), opt(keyword("NOT")), must(keyword("NULL"), "NULL or NOT NULL"));
    let is_null = is_null.map(|not| (not, Condition::IsNull(left.clone())));
    let list =
        delimited(must(symbol("("), "("), separated(1.., operand, symbol(",")), must(symbol(")"), "a comma or )"));
    let is_in = preceded(keyword("IN"), list)
        .map(|list: Vec<_>| Condition::Any(list.into_iter().map(|it| compared(Ordering::is_eq, it)).collect()));
    let between = (keyword("BETWEEN"), operand, must(keyword("AND"), "AND"), operand)
        .map(|(_, low, _, high)| Condition::All(vec![compared(Ordering::is_ge, low), compared(Ordering::is_le, high)]));
    let like =
        preceded(keyword("LIKE"), must(pattern, "a 'pattern', in which an ESCAPE character comes before another"))
            .map(|pattern| Condition::Like(left.clone(), pattern));
    let test = alt((is_null, (opt(keyword("NOT")), alt((is_in, between, like)))));
    let (not, condition) = match left {
        Operand::Boolean(_) => {
            opt(test).parse_next(input)?.unwrap_or((None, compared(Ordering::is_eq, Operand::Boolean(true))))
        }
        _ => must(test, "=, <>, <, <=, >, >=, IN, BETWEEN, LIKE or IS").parse_next(input)?,
    };
    Ok(if not.is_some() { Condition::Not(condition.into()) } else { condition })
}

/// As a regular expression, so that matching takes time in proportion to the text.
fn pattern(input: &mut Input<'_>) -> Parsed<regex::bytes::Regex> {
    let escape =
        preceded(keyword("ESCAPE"), must(string.verify_map(|text| text.parse().ok()), "one character in quotes"));
    let compile = |(text, escape): (String, Option<char>)| {
        let (mut characters, mut expression) = (text.chars(), String::from("^"));
        while let Some(character) = characters.next() {
            expression += &match character {
                _ if Some(character) == escape => regex::escape(&characters.next()?.to_string()),
                '%' => "(?s-u:.)*".into(),
                // The first byte of a character, and the rest. A class of all characters would compile to much more.
                '_' => r"(?-u:[^\x80-\xBF][\x80-\xBF]*)".into(),
                plain => regex::escape(&plain.to_string()),
            };
        }
        RegexBuilder::new(&(expression + "$"))
            .size_limit(4 * PATTERN_BYTES_MAX)
            .dfa_size_limit(PATTERN_BYTES_MAX)
            .build()
            .ok()
    };
    (string, opt(escape)).verify_map(compile).parse_next(input)
}
