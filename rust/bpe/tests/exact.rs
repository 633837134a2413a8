//! Every splitter against tiktoken.

mod support;

use fastrand::Rng;
use support::{ATOMS, assert_exact};

/// Few kinds at a time, so that rare sequences of them come up.
fn mixture(rng: &mut Rng, atoms: usize) -> String {
    let kinds: Vec<_> = (0..rng.usize(2..8)).map(|_| ATOMS[rng.usize(..ATOMS.len())]).collect();
    (0..atoms).map(|_| kinds[rng.usize(..kinds.len())]).collect()
}

#[test]
fn empty_text() {
    assert_exact("");
}

#[test]
fn every_two_atoms() {
    for first in ATOMS {
        for second in ATOMS {
            assert_exact(&format!("{first}{second}"));
        }
    }
}

#[test]
fn mixtures_across_windows() {
    let mut rng = Rng::with_seed(0);
    for round in 0..2000 {
        assert_exact(&mixture(&mut rng, round % 100));
    }
}

#[test]
fn mixtures_across_batches() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20 {
        assert_exact(&mixture(&mut rng, 5000));
    }
}

#[test]
fn runs_with_no_cut() {
    for atom in ["a", " ", "\n", "=", "\u{301}", "٣", "─"] {
        assert_exact(&format!("x{}y", atom.repeat(4000)));
    }
}

#[test]
fn a_capital_ends_a_word_that_had_a_small_letter() {
    // "亚洲AV" is a token, which only a word with no small letter so far can hold.
    for between in 0..50 {
        for start in ["", "a", "ế", "A", "a\u{301}"] {
            assert_exact(&format!("{start}{}亚洲AVs", "龘".repeat(between)));
        }
    }
}
