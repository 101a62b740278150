//! Reads numbers as people write them, and tells whether a type would keep them.

/// A number's spelling.
#[derive(Clone, Copy, Default)]
pub struct Number {
    pub has_fraction: bool,
    /// The digits after the decimal mark.
    pub decimals: usize,
    /// If its thousands are set apart: the digits before the first separator.
    pub first_group: Option<usize>,
    pub has_exponent: bool,
    /// Like `12E3`, which may be an identifier.
    pub has_bare_exponent: bool,
    /// NaN or an infinity.
    pub is_word: bool,
    /// A zero or a plus in front, which a number would lose.
    pub has_prefix: bool,
}

/// Writes `text` to `plain` as Rust reads numbers. With `comma`, points group the digits, and
/// otherwise commas do.
pub fn normalise(text: &str, comma: bool, plain: &mut String) -> Option<Number> {
    let (mark, group) = if comma { (',', '.') } else { ('.', ',') };
    let (mut number, mut rest) = (Number::default(), text);
    plain.clear();
    if let Some(unsigned) = text.strip_prefix(['-', '−']) {
        plain.push('-');
        rest = unsigned;
    } else if let Some(unsigned) = text.strip_prefix('+') {
        (rest, number.has_prefix) = (unsigned, true);
    }
    if ["nan", "inf", "infinity"].iter().any(|word| rest.eq_ignore_ascii_case(word)) {
        plain.push_str(rest);
        return Some(Number { is_word: true, ..Number::default() });
    }
    let starts_with_zero = rest.starts_with('0');
    let mut whole = digits(&mut rest, plain);
    number.has_prefix |= starts_with_zero && whole > 1;
    let is_group = |letter: &char| {
        *letter == group || "\u{a0}\u{202f}'’".contains(*letter) || comma && *letter == ' '
    };
    if let Some(separator) = rest
        .chars()
        .next()
        .filter(is_group)
        .filter(|_| (1..=3).contains(&whole) && !starts_with_zero)
    {
        number.first_group = Some(whole);
        while let Some(after) = rest.strip_prefix(separator) {
            rest = after;
            whole += Some(digits(&mut rest, plain)).filter(|len| *len == 3)?;
        }
    }
    if let Some(after) = rest.strip_prefix(mark) {
        (rest, number.has_fraction) = (after, true);
        plain.push('.');
        number.decimals = Some(digits(&mut rest, plain)).filter(|len| *len > 0)?;
        whole += number.decimals;
    }
    if let Some(after) = rest.strip_prefix(['e', 'E']) {
        plain.push_str(if after.starts_with('-') { "e-" } else { "e" });
        rest = after.strip_prefix(['+', '-']).unwrap_or(after);
        (number.has_exponent, number.has_bare_exponent) =
            (true, rest.len() == after.len() && !number.has_fraction);
        whole *= digits(&mut rest, plain).min(1);
    }
    (rest.is_empty() && whole > 0).then_some(number)
}

fn digits(rest: &mut &str, plain: &mut String) -> usize {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    plain.push_str(digits);
    *rest = after;
    digits.len()
}

/// Whether a double gives a plain number back, to as many digits as it has.
pub fn survives_as_double(plain: &str, number: Number) -> bool {
    if number.is_word || !number.has_exponent && plain.len() <= 15 {
        return true;
    }
    let significant = |text: &str| {
        let digits = text.split('e').next().unwrap_or(text).replace(['-', '.'], "");
        digits.trim_matches('0').to_owned()
    };
    let (digits, Ok(value)) = (significant(plain), plain.parse::<f64>()) else { return false };
    match digits.len() {
        0 => true,
        ..=15 if value.is_normal() => true,
        len @ ..=40 if value.is_finite() => {
            significant(&format!("{value:.*e}", len - 1)) == digits
                || significant(&format!("{value:e}")) == digits
        }
        _ => false,
    }
}

/// The value of a number that may have a currency or a unit around it, such as `$9.50` or `12 %`.
pub fn amount(text: &str) -> Option<f64> {
    const MAX_SYMBOL_LETTERS: usize = 3;
    let start = text.find(|letter: char| letter.is_ascii_digit())?;
    let end = text.rfind(|letter: char| letter.is_ascii_digit())? + 1;
    let (before, after) = (&text[..start], &text[end..]);
    let letters = |symbol: &str| symbol.chars().filter(|letter| letter.is_alphabetic()).count();
    // Letters straight before the digits make a code such as `A12`, and no amount.
    let is_code = letters(before) > 0 && !before.ends_with([' ', '$']);
    if is_code || letters(before) + letters(after) > MAX_SYMBOL_LETTERS {
        return None;
    }
    let mut plain = String::new();
    normalise(&text[start..end], false, &mut plain)
        .or_else(|| normalise(&text[start..end], true, &mut plain))?;
    let value: f64 = plain.parse().ok()?;
    Some(if before.contains(['-', '−', '(']) { -value } else { value })
}
