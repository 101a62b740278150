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

/// Sorts short numbers like `-12.50` by all that tells their types: their sign, their digits on either
/// side of the point, and whether they start or end with a zero.
#[inline]
pub fn pattern(text: &str) -> Option<u8> {
    let digits = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let decimals = match &digits[whole..] {
        [] => 0,
        [b'.', rest @ ..] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit) => rest.len(),
        _ => return None,
    };
    if whole == 0 || text.len() > 15 {
        return None;
    }
    let marks = [digits.len() < text.len(), digits[0] == b'0', text.ends_with('0')];
    let lengths = (whole.min(4) - 1) * 5 + decimals.min(4);
    Some(marks.into_iter().fold(lengths as u8, |pattern, mark| pattern << 1 | u8::from(mark)))
}

/// The nearest double to a number like `-12.50` with few digits. Those and their power of ten are then
/// exact, and a division rounds rightly.
#[inline]
pub fn short_decimal(text: &str) -> Option<f64> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let digits = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    if digits.len() > POWERS.len() || !digits.first()?.is_ascii_digit() {
        return None;
    }
    let (mut whole, mut decimals) = (0i64, None);
    for (place, byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => whole = 10 * whole + i64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some(digits.len() - 1 - place),
            _ => return None,
        }
    }
    let value = whole as f64 / POWERS[decimals.unwrap_or(0)];
    Some(if digits.len() < text.len() { -value } else { value })
}

/// A quick proof, for most numbers that programs print, that the nearest double rounds to the same digits.
fn rounds_back(plain: &str, decimals: usize) -> Option<bool> {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let mut digits = plain.bytes().filter(u8::is_ascii_digit);
    let digits = digits
        .try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let bits = plain.parse::<f64>().ok().filter(|value| value.is_normal())?.abs().to_bits();
    // The double is its mantissa over `unit`. Both sides are scaled to whole numbers.
    let mantissa = u128::from(bits & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS);
    let unit =
        1u128.checked_shl((1023 + FRACTION_BITS).checked_sub((bits >> FRACTION_BITS) as u32)?)?;
    let double = mantissa.checked_mul(10u128.checked_pow(decimals as u32)?)?;
    Some(double.abs_diff(unit.checked_mul(digits.into())?) < unit / 2)
}

/// Whether a double gives a plain number back, to as many digits as it has.
pub fn survives_as_double(plain: &str, number: Number) -> bool {
    if number.is_word || !number.has_exponent && plain.len() <= 15 {
        return true;
    }
    if !number.has_exponent && rounds_back(plain, number.decimals) == Some(true) {
        return true;
    }
    prints_back(plain)
}

fn prints_back(plain: &str) -> bool {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_ways_with_decimals_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut passed = 0;
        for _ in 0..50_000 {
            let value = (random.f64() - 0.5) * 10f64.powi(random.i32(-8..18));
            let mut plain = format!("{value:.*}", random.usize(1..24));
            if random.bool() {
                plain.pop();
                plain.push(random.digit(10));
            }
            if let Some(value) = short_decimal(&plain) {
                assert_eq!(value.to_bits(), plain.parse::<f64>().unwrap().to_bits(), "{plain}");
            }
            let decimals = plain.len() - 1 - plain.find('.').unwrap();
            if rounds_back(&plain, decimals) == Some(true) {
                assert!(prints_back(&plain), "{plain}");
                passed += 1;
            }
        }
        assert!(passed > 10_000, "{passed}");
    }
}
