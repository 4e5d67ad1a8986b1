//! A small expression as a table of states, which costs one look-up for each character of a value.
//!
//! On a short cell, the linear engine spends more on setting up and respelling than on matching.
//! So its automaton is walked once, over the alphabet, and written down.

use std::collections::HashMap;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::start;

use super::MAX_COMPILED_BYTES;
use super::alphabet::Alphabet;

#[derive(Debug)]
pub struct Table {
    /// A row for each state, the first being the start. It has the offset of the next row for each
    /// letter, then 1 if a value may end here.
    rows: Vec<u16>,
    letters: usize,
}

impl Table {
    /// `None` if the expression, which must end in `\z`, needs backtracking or has too many states.
    pub fn of(translated: &str, alphabet: &Alphabet) -> Option<Self> {
        let automaton = DFA::builder()
            // Clearing the cache would renumber the states.
            .configure(DFA::config().minimum_cache_clear_count(Some(0)))
            .thompson(thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES)))
            .build(translated)
            .ok()?;
        let cache = &mut automaton.create_cache();
        let anchored = start::Config::new().anchored(regex_automata::Anchored::Yes);
        let first = automaton.start_state(cache, &anchored).ok()?;

        let letters = alphabet.letters().len();
        let (mut states, mut offsets) = (vec![first], HashMap::from([(first, 0)]));
        let mut rows = Vec::new();
        while let Some(&state) = states.get(rows.len() / (letters + 1)) {
            for letter in alphabet.letters() {
                let next = (letter.encode_utf8(&mut [0; 4]).bytes())
                    .try_fold(state, |state, byte| {
                        automaton.next_state(cache, state, byte)
                    })
                    .ok()?;
                let offset = offsets.entry(next).or_insert_with(|| {
                    states.push(next);
                    (states.len() - 1) * (letters + 1)
                });
                rows.push(u16::try_from(*offset).ok()?);
            }
            rows.push(
                automaton
                    .next_eoi_state(cache, state)
                    .ok()?
                    .is_match()
                    .into(),
            );
        }
        Some(Self { rows, letters })
    }

    /// Takes a value as its letters' places in the alphabet.
    pub fn matches(&self, places: impl Iterator<Item = usize>) -> bool {
        let last = places.fold(0, |row, place| usize::from(self.rows[row + place]));
        self.rows[last + self.letters] == 1
    }
}
