//! A page of 64-bit floats: `| form | ints |`.
//!
//! Form 0 holds their bits. Most real floats were once decimals, so form `e + 1` holds integers
//! that give each float exactly when divided by `10^e`. The idea is ALP's (Afroozeh et al., 2023).

use multiversion::multiversion;
use overhand_sdk::Result;

use super::cursor::{Cursor, out_of_range};
use super::ints::{read_ints, write_ints};

const BITS: u8 = 0;
const POWERS: [f64; 11] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10];
/// Adding this rounds a float to an integer, which is then found in the low bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;
const SAMPLE: usize = 8;

/// Writes the floats whose bits are `base + word`.
pub(super) fn write_floats(words: &[u64], base: i64, out: &mut Vec<u8>) {
    let Some((exponent, digits)) = as_decimals(words, base) else {
        out.push(BITS);
        return write_ints(words, base, out);
    };
    out.push(exponent as u8 + 1);
    write_ints(&digits, i64::MIN, out);
}

fn as_decimals(words: &[u64], base: i64) -> Option<(usize, Vec<u64>)> {
    let floats = words.iter().map(|word| f64::from_bits(word.wrapping_add(base as u64)));
    let raise = |least: usize, float: f64| (least..POWERS.len()).find(|e| scale(float, POWERS[*e]).1);
    let sampled = floats.clone().take(SAMPLE).try_fold(0, raise)?;
    let floats: Vec<f64> = floats.collect();
    if let Some(digits) = scale_all(&floats, POWERS[sampled]) {
        return Some((sampled, digits));
    }
    let exponent = floats.iter().copied().try_fold(sampled, raise)?;
    Some((exponent, scale_all(&floats, POWERS[exponent])?))
}

/// The digits of `float * power`, and whether they give `float` back bit for bit.
#[inline(always)]
fn scale(float: f64, power: f64) -> (i64, bool) {
    let digits = ((float * power + ROUNDER).to_bits() as i64).wrapping_sub(ROUNDER.to_bits() as i64);
    (digits, unscale(digits, power) == float.to_bits() as i64)
}

#[inline(always)]
fn unscale(digits: i64, power: f64) -> i64 {
    (digits as f64 / power).to_bits() as i64
}

#[multiversion(targets = "simd")]
fn scale_all(floats: &[f64], power: f64) -> Option<Vec<u64>> {
    let (mut words, mut all_exact) = (vec![0; floats.len()], true);
    for (word, float) in words.iter_mut().zip(floats) {
        let (digits, is_exact) = scale(*float, power);
        *word = digits.wrapping_sub(i64::MIN) as u64;
        all_exact &= is_exact;
    }
    all_exact.then_some(words)
}

#[multiversion(targets = "simd")]
fn unscale_all(values: &mut [i64], power: f64) {
    for value in values {
        *value = unscale(*value, power);
    }
}

/// Appends the bits of `count` floats.
pub(super) fn read_floats(cursor: &mut Cursor, count: usize, bits: &mut Vec<i64>) -> Result<()> {
    let (form, start) = (cursor.byte()?, bits.len());
    read_ints(cursor, count, bits)?;
    if form != BITS {
        let power = POWERS.get(usize::from(form) - 1).ok_or_else(out_of_range)?;
        unscale_all(&mut bits[start..], *power);
    }
    Ok(())
}
