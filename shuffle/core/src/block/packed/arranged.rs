//! Columns in their output order, written from the front.
//!
//! A block is its columns in order. A column is pages of up to 8,192 values, each with its nulls
//! and then the values that are not null.

use super::floats::write_floats;
use super::nulls::write_nulls;
use super::pages;
use super::scatter::Arranged;
use super::strings::ArrangedStrings;
use super::validity::ArrangedValidity;

pub(super) struct ArrangedColumn<'a> {
    pub(super) valid: ArrangedValidity,
    /// Whether each null has a value that stands in for it.
    pub(super) has_stand_ins: bool,
    pub(super) values: ArrangedValues<'a>,
}

pub(super) enum ArrangedValues<'a> {
    Ints { width: usize, lanes: Vec<Arranged> },
    Floats(Arranged),
    Strings(Box<ArrangedStrings<'a>>),
    List { lengths: Arranged, items: Box<ArrangedColumn<'a>> },
    Struct(Vec<ArrangedColumn<'a>>),
}

impl ArrangedColumn<'_> {
    /// About what the next `count` values weigh once decoded.
    fn estimate_size(&self, count: usize) -> usize {
        let values = || self.valid.count_valid(count);
        match &self.values {
            ArrangedValues::Ints { width, .. } => count * width,
            ArrangedValues::Floats(_) => count * size_of::<f64>(),
            ArrangedValues::Strings(strings) => {
                strings.estimate_size(values()) + (count - values()) * self.null_size()
            }
            ArrangedValues::List { lengths, items } => count * 4 + items.estimate_size(lengths.sum(values())),
            ArrangedValues::Struct(columns) => {
                values() + estimate_sizes(columns, values()) + (count - values()) * self.null_size()
            }
        }
    }

    fn null_size(&self) -> usize {
        match &self.values {
            ArrangedValues::Ints { width, .. } => *width,
            ArrangedValues::Floats(_) => size_of::<f64>(),
            ArrangedValues::Strings(_) | ArrangedValues::List { .. } => size_of::<i32>(),
            ArrangedValues::Struct(columns) => 1 + columns.iter().map(Self::null_size).sum::<usize>(),
        }
    }

    pub(super) fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        for page in pages(count) {
            let nulls = self.valid.take(page);
            let values = write_nulls(nulls.as_ref(), page, out);
            let (held, stand_ins) = if self.has_stand_ins { (page, nulls.as_ref()) } else { (values, None) };
            match &mut self.values {
                ArrangedValues::Ints { lanes, .. } if values == 0 => {
                    lanes.iter_mut().for_each(|lane| lane.skip(held))
                }
                ArrangedValues::Floats(bits) if values == 0 => bits.skip(held),
                _ if values == 0 => {}
                ArrangedValues::Ints { lanes, .. } => {
                    lanes.iter_mut().for_each(|lane| lane.write_valid(held, stand_ins, out))
                }
                ArrangedValues::Floats(bits) => {
                    let (words, base) = bits.take_words(held, stand_ins);
                    write_floats(&words, base, out)
                }
                ArrangedValues::Strings(strings) => strings.write(values, out),
                ArrangedValues::List { lengths, items } => {
                    let total = lengths.sum(values);
                    lengths.write(values, out);
                    items.write(total, out);
                }
                ArrangedValues::Struct(columns) => {
                    columns.iter_mut().for_each(|column| column.write(values, out))
                }
            }
        }
    }
}

pub(super) fn estimate_sizes(columns: &[ArrangedColumn], count: usize) -> usize {
    columns.iter().map(|column| column.estimate_size(count)).sum()
}
