//! A page of 64-bit floats: `| form | ints |`.
//!
//! Form 0 holds their bits. Most real floats were once decimals, so form `e + 1` holds integers
//! that give each float exactly when divided by `10^e`. The idea is ALP's (Afroozeh et al., 2023).

use multiversion::multiversion;
use overhand_sdk::Result;

use super::cursor::{Cursor, out_of_range};
use super::ints::{read_ints, write_ints};
use super::scatter::Arranged;

const BITS: u8 = 0;
const POWERS: [f64; 11] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10];
/// Adding this rounds a float to an integer, which is then found in the low bits.
const ROUNDER: f64 = (3_u64 << 51) as f64;
const SAMPLE: usize = 8;

/// Writes the next `count` floats, which `bits` holds as integers.
pub(super) fn write_floats(bits: &mut Arranged, count: usize, out: &mut Vec<u8>) {
    let Some((exponent, digits)) = as_decimals(bits, count) else {
        out.push(BITS);
        return bits.write(count, out);
    };
    bits.skip(count);
    out.push(exponent as u8 + 1);
    write_ints(&digits, i64::MIN, out);
}

fn as_decimals(bits: &Arranged, count: usize) -> Option<(usize, Vec<u64>)> {
    let mut exponent = Some(0);
    let raise = |exponent: &mut Option<usize>, float: f64| {
        *exponent = exponent.and_then(|least| (least..POWERS.len()).find(|e| scale(float, POWERS[*e]).1));
    };
    bits.peek(count.min(SAMPLE), |bits| raise(&mut exponent, f64::from_bits(bits as u64)));
    let sampled = exponent?;
    let mut floats = Vec::with_capacity(count);
    bits.peek(count, |bits| floats.push(f64::from_bits(bits as u64)));
    if let Some(digits) = scale_all(&floats, POWERS[sampled]) {
        return Some((sampled, digits));
    }
    floats.iter().for_each(|float| raise(&mut exponent, *float));
    Some((exponent?, scale_all(&floats, POWERS[exponent?])?))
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
