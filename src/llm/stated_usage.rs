//! The counts that each API states, and the tokens that they come to.

use super::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Has the cached tokens in it.
    Prompt,
    /// Anthropic's two counts for its cache come on top of this. OpenAI's is part of it.
    Input,
    Cached,
    CacheRead,
    CacheWrite,
    ToolPrompt,
    Output,
    Thoughts,
}

/// The last value of each count. A stream states running totals, which are never added up.
#[derive(Debug, Default)]
pub struct StatedUsage([Option<u64>; Count::Thoughts as usize + 1]);

impl StatedUsage {
    pub fn set(&mut self, count: Count, value: u64) {
        self.0[count as usize] = Some(value);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub fn is_all_zero(&self) -> bool {
        self.0.iter().flatten().all(|&count| count == 0)
    }

    /// `estimated_input` stands in if no input is stated.
    pub fn tokens(&self, estimated_input: u64) -> Tokens {
        let stated = |count: Count| self.0[count as usize];
        let sum = |counts: &[Count]| {
            counts.iter().filter_map(|&count| stated(count)).reduce(u64::saturating_add)
        };
        // A gateway that translates between two APIs may state the counts of both.
        let input = sum(&[Count::Prompt, Count::ToolPrompt])
            .or(sum(&[Count::Input, Count::CacheRead, Count::CacheWrite]))
            .unwrap_or(estimated_input);
        let cached_input =
            stated(Count::Cached).max(stated(Count::CacheRead)).unwrap_or(0).min(input);
        Tokens {
            input,
            cached_input,
            cache_write: stated(Count::CacheWrite).unwrap_or(0).min(input - cached_input),
            output: sum(&[Count::Output, Count::Thoughts]).unwrap_or(0),
        }
    }
}
