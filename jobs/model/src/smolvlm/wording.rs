//! The sentences that SmolVLM2 was trained to read around a video's frames.

pub fn introduction(frames: usize, duration: f64) -> String {
    let (count, seconds) = (in_words(frames), duration as u64);
    let length = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n")
}

pub fn frame_label(seconds: f64) -> String {
    format!("\nFrame from {:02}:{:02}:", seconds as u64 / 60, seconds as u64 % 60)
}

/// For numbers below a thousand, which is above the most frames that a job may ask for.
fn in_words(number: usize) -> String {
    const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
                         sixteen seventeen eighteen nineteen";
    const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
    let word = |words: &str, index| words.split(' ').nth(index).unwrap_or_default().to_owned();
    match number {
        0..20 => word(SMALL, number),
        20..100 if number.is_multiple_of(10) => word(TENS, number / 10 - 2),
        20..100 => format!("{}-{}", in_words(number / 10 * 10), in_words(number % 10)),
        _ if number.is_multiple_of(100) => format!("{} hundred", in_words(number / 100)),
        _ => format!("{} and {}", in_words(number / 100 * 100), in_words(number % 100)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_are_spelled_as_num2words_spells_them() {
        let expected = ["four", "sixteen", "forty", "sixty-four", "one hundred", "seven hundred and sixty-eight"];
        assert_eq!([4, 16, 40, 64, 100, 768].map(super::in_words), expected);
    }
}
