//! Regular expressions that choose topics.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use crate::TopicName;

const PATTERN_BYTES_MAX: usize = 1024;
const COMPILED_BYTES_MAX: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("a pattern has at most {PATTERN_BYTES_MAX} bytes")]
    TooLong,
    #[error("a pattern is persistent://tenant/namespace/ and then a regular expression for topics in it")]
    Shape,
    #[error(transparent)]
    Syntax(#[from] regex::Error),
}

/// It matches whole names only.
pub fn compile_pattern(pattern: &str) -> Result<Regex, PatternError> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(PatternError::TooLong);
    }
    let mut builder = RegexBuilder::new(&format!("^(?:{pattern})$"));
    Ok(builder.size_limit(COMPILED_BYTES_MAX).dfa_size_limit(COMPILED_BYTES_MAX).build()?)
}

/// Chooses among the topics of one domain and namespace, by their own names.
pub struct TopicPattern {
    text: String,
    example: TopicName,
    expression: Regex,
}

impl FromStr for TopicPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let path = text.split_once("://").map_or(text, |(_, path)| path);
        let expression = path.splitn(3, '/').last().unwrap_or_default();
        let example = format!("{}topic", &text[..text.len() - expression.len()]).parse();
        let example = example.map_err(|_| PatternError::Shape)?;
        Ok(Self { text: text.into(), example, expression: compile_pattern(expression)? })
    }
}

impl TopicPattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A topic of its domain and namespace, which need not match.
    pub fn example(&self) -> &TopicName {
        &self.example
    }

    /// A partition matches if its partitioned topic does.
    pub fn matches(&self, topic: &TopicName) -> bool {
        topic.domain() == self.example.domain()
            && topic.namespace() == self.example.namespace()
            && self.expression.is_match(topic.whole().local())
    }
}
