//! SQL-92 selectors over a message's key and properties.
//!
//! Properties are text. One that is compared with a number or a boolean is read as that, and counts as NULL if it
//! cannot be. As in SQL, a comparison with NULL is unknown, and only what is true is selected.

mod parser;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use geminga_protocol::Label;
use regex::bytes::Regex;

const TEXT_BYTES_MAX: usize = 4096;
const NUMBER_BYTES_MAX: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("the filter is too long: {0} bytes, and the limit is {TEXT_BYTES_MAX}")]
    TooLong(usize),
    /// Positions count characters from 1.
    #[error("the filter has a fault at position {position}, {place}: expected {expected}")]
    Syntax { position: usize, place: String, expected: String },
}

#[derive(Debug)]
pub struct Selector {
    text: String,
    /// The properties that it looks at. Their values follow the key's in a message's slots.
    names: Vec<String>,
    condition: Condition,
}

#[derive(Debug)]
enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Compare(Operand, fn(Ordering) -> bool, Operand),
    Like(Operand, Regex),
    IsNull(Operand),
}

#[derive(Debug, Clone)]
enum Operand {
    Slot(usize),
    Text(String),
    Number(Number),
    Boolean(bool),
}

/// Whole numbers are kept apart, since ids have more digits than a float.
#[derive(Debug, Clone, Copy)]
enum Number {
    Whole(i128),
    Fraction(f64),
}

impl Number {
    fn read(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(Some(bytes).filter(|it| it.len() <= NUMBER_BYTES_MAX)?).ok()?.trim();
        let fraction = || text.parse().ok().filter(|it: &f64| it.is_finite()).map(Self::Fraction);
        text.parse().ok().map(Self::Whole).or_else(fraction)
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        let float = |number| match number {
            Self::Whole(whole) => whole as f64,
            Self::Fraction(fraction) => fraction,
        };
        match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => Some(one.cmp(&other)),
            _ => float(self).partial_cmp(&float(other)),
        }
    }
}

type Slots<'a> = [Option<&'a [u8]>];

impl Operand {
    fn text<'a>(&'a self, slots: &Slots<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Slot(index) => slots[*index],
            Self::Text(text) => Some(text.as_bytes()),
            Self::Number(_) | Self::Boolean(_) => None,
        }
    }

    fn number(&self, slots: &Slots<'_>) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { Number::read(self.text(slots)?) }
    }

    fn boolean(&self, slots: &Slots<'_>) -> Option<bool> {
        let read = |text: &[u8]| [&b"false"[..], b"true"].iter().position(|word| text.eq_ignore_ascii_case(word));
        if let Self::Boolean(value) = self { Some(*value) } else { Some(read(self.text(slots)?)? == 1) }
    }

    fn compare(&self, other: &Self, slots: &Slots<'_>) -> Option<Ordering> {
        let as_numbers = || self.number(slots)?.compare(other.number(slots)?);
        let as_texts = || Some(self.text(slots)?.cmp(other.text(slots)?));
        match (self, other) {
            (Self::Number(_), _) | (_, Self::Number(_)) => as_numbers(),
            (Self::Boolean(_), _) | (_, Self::Boolean(_)) => Some(self.boolean(slots)?.cmp(&other.boolean(slots)?)),
            (Self::Slot(_), Self::Slot(_)) => as_numbers().or_else(as_texts),
            _ => as_texts(),
        }
    }
}

impl Condition {
    /// `None` is unknown.
    fn holds(&self, slots: &Slots<'_>) -> Option<bool> {
        let combine = |conditions: &[Self], decisive: bool| {
            let mut outcome = Some(!decisive);
            for condition in conditions {
                match condition.holds(slots) {
                    Some(value) if value == decisive => return Some(decisive),
                    value => outcome = value.and(outcome),
                }
            }
            outcome
        };
        match self {
            Self::All(conditions) => combine(conditions, false),
            Self::Any(conditions) => combine(conditions, true),
            Self::Not(condition) => condition.holds(slots).map(|value| !value),
            Self::Compare(left, is_met, right) => left.compare(right, slots).map(is_met),
            Self::Like(operand, pattern) => operand.text(slots).map(|text| pattern.is_match(text)),
            Self::IsNull(operand) => Some(matches!(operand, Operand::Slot(index) if slots[*index].is_none())),
        }
    }
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(SelectorError::TooLong(text.len()));
        }
        let (condition, names) = parser::parse(text)?;
        Ok(Self { text: text.trim().to_owned(), names, condition })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn selects<'a>(&self, labels: impl Iterator<Item = Label<'a>>) -> bool {
        let (mut few, mut many) = ([None; 8], Vec::new());
        let slots = few.get_mut(..=self.names.len()).unwrap_or_else(|| {
            many.resize(1 + self.names.len(), None);
            &mut many
        });
        for label in labels {
            match label {
                Label::Key(key) => slots[0] = Some(key),
                Label::Property(name, value) => {
                    if let Some(index) = self.names.iter().position(|wanted| wanted.as_bytes() == name) {
                        slots[1 + index] = Some(value);
                    }
                }
            }
        }
        self.condition.holds(slots) == Some(true)
    }
}
