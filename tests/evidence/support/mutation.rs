//! Seeds, and the mutations of good input that the fuzzers here and in `src/fuzz` try.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

pub fn seeds(default: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let first = setting("GATHERER_SEED").unwrap_or(0);
    first..first + setting("GATHERER_SEEDS").unwrap_or(default)
}

/// What parsers trip over, whatever their language.
const TRAPS: &[&str] = &[
    "\"",
    "'",
    "\\",
    "\\\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "<",
    ">",
    "/",
    "//",
    ",",
    ":",
    "::",
    ".",
    "..",
    "-",
    "+",
    "*",
    "%",
    "$",
    "#",
    "##",
    "&",
    "|",
    "=",
    "?",
    "!",
    "@",
    " ",
    "\n",
    "\r",
    "\0",
    "é",
    "İ",
    "ß",
    "€",
    "𝄞",
    "\u{FEFF}",
    "\\u",
    "\\ud800",
    "0",
    "-1",
    "1e999",
    "0.1",
    "NaN",
    "null",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999999999999999999999999",
];

/// One of the samples, after a few cuts, repeats, traps and pieces of the others.
pub fn mutant(samples: &[&str], random: &mut Rng) -> String {
    let sample = |random: &mut Rng| Vec::from_iter(random.choice(samples).unwrap().chars());
    let span = |text: &[char], random: &mut Rng| {
        let (start, most) = (random.usize(..=text.len()), 1 << random.u8(..6));
        start..text.len().min(start + random.usize(..=most))
    };
    let mut text = sample(random);
    for _ in 0..random.choice([0, 1, 1, 1, 1, 2, 2, 3, 6]).unwrap() {
        let place = span(&text, random);
        let other = sample(random);
        let new = match random.u8(..6) {
            0 => Vec::new(),
            1 => text[place.clone()].repeat(random.choice([2, 2, 3, 200]).unwrap()),
            2 | 3 => other[span(&other, random)].to_vec(),
            _ => random.choice(TRAPS).unwrap().chars().collect(),
        };
        text.splice(place, new);
    }
    text.into_iter().collect()
}

/// Tries `tries` mutants a seed. `test` says whether one was accepted, and some must be.
pub fn fuzz(samples: &[&str], tries: usize, test: impl Fn(&str, &mut Rng) -> bool) {
    for seed in seeds(1) {
        let (mut random, mut accepted) = (Rng::with_seed(seed), 0);
        for _ in 0..tries {
            let text = mutant(samples, &mut random);
            let tested = catch_unwind(AssertUnwindSafe(|| test(&text, &mut random)));
            accepted += usize::from(tested.unwrap_or_else(|_| panic!("seed {seed}: {text:?}")));
        }
        assert!(
            (tries / 20..tries).contains(&accepted),
            "{accepted} of {tries}"
        );
    }
}

/// Gives `accepts` each shape at rising depths. It must take the shallowest, and may refuse the rest.
pub fn deepen(shapes: &[[&str; 3]], accepts: impl Fn(&str) -> bool) {
    for [open, middle, close] in shapes {
        let accepted = [1, 30, 120, 500, 10_000].map(|depth| {
            println!("{open}{middle}{close} at {depth}");
            accepts(&[&open.repeat(depth), *middle, &close.repeat(depth)].concat())
        });
        assert!(accepted[0], "{open}{middle}{close}");
    }
}
