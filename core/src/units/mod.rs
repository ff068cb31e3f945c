//! Times and sizes, and the ways that people write them.

mod figure;
mod size;
mod time;

pub use figure::Figure;
pub use size::{Mib, Vram};
pub use time::{Span, Time, TimeLimit};

/// `number` (digits, perhaps with a fraction) times `unit`, rounded up. No floats are involved.
pub(crate) fn scaled(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    digits.peek()?;
    let mantissa = digits.try_fold(0u128, |sum, digit| {
        sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    })?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    mantissa.checked_mul(unit.into())?.div_ceil(divisor).try_into().ok()
}

/// Splits `1.5g` into `1.5` and `g`.
fn split_number(text: &str) -> (&str, &str) {
    crate::text::split_while(text, |c| c.is_ascii_digit() || c == '.')
}
