//! Fuzzes the parser that REELPROOF_PARSER names. `make fuzz` builds and runs it.
#![no_main]

use std::sync::LazyLock;

use reelproof_properties::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("REELPROOF_PARSER").expect("REELPROOF_PARSER is set");
    PARSERS.iter().find(|parser| parser.name == name).expect("REELPROOF_PARSER names a parser")
});

// Bytes outside ASCII stand for the parser's words, which mutation would be slow to find.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let word = |&byte: &u8| match byte.checked_sub(128) {
        Some(index) => CHOSEN.words[usize::from(index) % CHOSEN.words.len()].to_owned(),
        None => char::from(byte).into(),
    };
    (CHOSEN.check)(&bytes.iter().map(word).collect::<String>());
});
