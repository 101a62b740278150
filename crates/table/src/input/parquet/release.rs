//! The release of a file's writer, which tells what it got wrong or meant otherwise.

/// The numbers of a release such as `3.5.1` or `1.2.8-cdh5 (build 0)`. Those that are missing are 0.
pub fn release(text: &str) -> [u32; 3] {
    let mut numbers =
        text.split(|letter: char| !letter.is_ascii_digit()).map_while(|n| n.parse().ok());
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}
