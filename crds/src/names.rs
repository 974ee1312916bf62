/// Leaves room for an attempt's number within a label's 63 characters.
const READABLE: usize = 44;

/// A valid name that starts like `readable` and is distinct for each `identity`.
pub fn short_name(readable: &str, identity: &[&str]) -> String {
    let start: String = readable.chars().take(READABLE).map(|c| if c == '.' { '-' } else { c }).collect();
    format!("{}-{}", start.trim_end_matches('-'), &blake3::hash(identity.join("/").as_bytes()).to_hex()[..8])
}
