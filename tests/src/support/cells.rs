//! Rows as plain Rust values: the reference that shuffled rows are compared with.

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::*;

/// Its derived order is Spark's ascending one, once it is [`canonical`](Cell::canonical).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cell {
    Null,
    Integer(i256),
    /// The bits of a double, arranged to order as `total_cmp` does.
    Float(i64),
    Bytes(Vec<u8>),
    Nested(Vec<Cell>),
}

pub(crate) type Row = Vec<Cell>;

impl Cell {
    pub(crate) fn integer(value: impl Into<i128>) -> Self {
        Self::Integer(i256::from_i128(value.into()))
    }

    fn float(value: f64) -> Self {
        let bits = value.to_bits() as i64;
        Self::Float(bits ^ ((bits >> 63) & i64::MAX))
    }

    /// With one NaN and one zero, as keys have.
    pub(crate) fn canonical(&self) -> Self {
        match self {
            Self::Float(bits) => {
                let value = f64::from_bits((bits ^ ((bits >> 63) & i64::MAX)) as u64);
                Self::float(if value.is_nan() { f64::NAN.abs() } else { value + 0.0 })
            }
            Self::Nested(cells) => Self::Nested(cells.iter().map(Self::canonical).collect()),
            other => other.clone(),
        }
    }
}

pub(crate) fn rows_of(batches: &[RecordBatch]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        let columns: Vec<_> = batch.columns().iter().map(|column| cells_of(column)).collect();
        rows.extend(
            (0..batch.num_rows()).map(|row| columns.iter().map(|cells| cells[row].clone()).collect()),
        );
    }
    rows
}

fn cells_of(array: &dyn Array) -> Vec<Cell> {
    use DataType as T;
    let rows = 0..array.len();
    let lists = |item_at: &dyn Fn(usize) -> ArrayRef| {
        rows.clone().map(|row| Cell::Nested(cells_of(&item_at(row)))).collect()
    };
    let bytes = |as_bytes: ArrayRef| {
        as_bytes.as_binary::<i64>().iter().map(|b| Cell::Bytes(b.unwrap_or_default().into())).collect()
    };
    let cells: Vec<Cell> = match array.data_type() {
        T::Null => vec![Cell::Null; array.len()],
        T::Boolean => array.as_boolean().values().iter().map(Cell::integer).collect(),
        float if float.is_floating() => cast(array, &T::Float64)
            .unwrap()
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(|v| Cell::float(*v))
            .collect(),
        T::Interval(IntervalUnit::DayTime) => {
            let parts = |v: &IntervalDayTime| {
                Cell::Nested(vec![Cell::integer(v.days), Cell::integer(v.milliseconds)])
            };
            array.as_primitive::<IntervalDayTimeType>().values().iter().map(parts).collect()
        }
        T::Interval(IntervalUnit::MonthDayNano) => {
            let parts = |v: &IntervalMonthDayNano| {
                Cell::Nested([v.months.into(), v.days.into(), v.nanoseconds].map(Cell::integer).into())
            };
            array.as_primitive::<IntervalMonthDayNanoType>().values().iter().map(parts).collect()
        }
        primitive if primitive.is_primitive() => {
            let (data, width) = (array.to_data(), primitive.primitive_width().unwrap());
            let integer = |row: usize| {
                let value = &data.buffers()[0][(data.offset() + row) * width..][..width];
                let mut wide =
                    [if !primitive.is_unsigned_integer() && value[width - 1] >= 0x80 { 0xFF } else { 0 }; 32];
                wide[..width].copy_from_slice(value);
                Cell::Integer(i256::from_le_bytes(wide))
            };
            rows.clone().map(integer).collect()
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View => {
            bytes(cast(&cast(array, &T::LargeUtf8).unwrap(), &T::LargeBinary).unwrap())
        }
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => {
            bytes(cast(array, &T::LargeBinary).unwrap())
        }
        T::List(_) => lists(&|row| array.as_list::<i32>().value(row)),
        T::LargeList(_) => lists(&|row| array.as_list::<i64>().value(row)),
        T::ListView(_) => lists(&|row| array.as_list_view::<i32>().value(row)),
        T::LargeListView(_) => lists(&|row| array.as_list_view::<i64>().value(row)),
        T::FixedSizeList(..) => lists(&|row| array.as_fixed_size_list().value(row)),
        T::Map(..) => lists(&|row| std::sync::Arc::new(array.as_map().value(row))),
        T::Struct(_) => {
            let columns: Vec<_> = array.as_struct().columns().iter().map(|column| cells_of(column)).collect();
            rows.clone()
                .map(|row| Cell::Nested(columns.iter().map(|cells| cells[row].clone()).collect()))
                .collect()
        }
        T::Union(..) => {
            let union = array.as_union();
            let variant = |row| {
                Cell::Nested(vec![Cell::integer(union.type_id(row)), cells_of(&union.value(row)).remove(0)])
            };
            rows.clone().map(variant).collect()
        }
        _ => downcast_dictionary_array!(
            array => {
                let values = cells_of(array.values());
                array.keys_iter().map(|key| key.map_or(Cell::Null, |key| values[key].clone())).collect()
            }
            _ => downcast_run_array!(
                array => {
                    let values = cells_of(array.values());
                    rows.clone().map(|row| values[array.get_physical_index(row)].clone()).collect()
                }
                other => panic!("no cells for {other}")
            )
        ),
    };
    cells
        .into_iter()
        .zip(rows)
        .map(|(cell, row)| if array.nulls().is_some_and(|n| n.is_null(row)) { Cell::Null } else { cell })
        .collect()
}
