//! Functions on JSON text, under DuckDB's names.
//!
//! `datafusion-functions-json` is not used: it gives values from text that is cut short, and rounds integers.

mod operators;
mod text;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use overhand_sdk::type_name;

pub(crate) use self::operators::JsonOperators;
use self::text::{Json, Step, parse_path};

static SIGNATURE: Signature = Signature {
    type_signature: TypeSignature::UserDefined,
    volatility: Volatility::Immutable,
    parameter_names: None,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum JsonFunction {
    Extract,
    ExtractString,
    Exists,
    Keys,
    Elements,
    ArrayLength,
    Valid,
}

/// All that a session gets.
pub fn json_functions() -> [Arc<ScalarUDF>; 7] {
    use JsonFunction::*;
    [Extract, ExtractString, Exists, Keys, Elements, ArrayLength, Valid].map(|own| Arc::new(own.into()))
}

/// For another process, which gets only the name.
pub fn json_function(name: &str) -> Option<Arc<ScalarUDF>> {
    json_functions().into_iter().find(|own| own.name() == name)
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string() || other.is_null(),
    }
}

impl ScalarUDFImpl for JsonFunction {
    fn name(&self) -> &str {
        match self {
            Self::Extract => "json_extract",
            Self::ExtractString => "json_extract_string",
            Self::Exists => "json_exists",
            Self::Keys => "json_keys",
            Self::Elements => "json_elements",
            Self::ArrayLength => "json_array_length",
            Self::Valid => "json_valid",
        }
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let takes_path = *self != Self::Valid;
        match types {
            [json, ..] if !is_text(json) => {
                plan_err!("JSON is text, and this is {}. Write a struct's field as s.name", type_name(json))
            }
            [_] => Ok(vec![DataType::Utf8View]),
            [_, path] if takes_path && is_text(path) => Ok(vec![DataType::Utf8View; 2]),
            [_, path] if takes_path && path.is_integer() => Ok(vec![DataType::Utf8View, DataType::Int64]),
            _ => plan_err!("write it as {}(j{})", self.name(), if takes_path { ", '$.a[0]'" } else { "" }),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Extract | Self::ExtractString => DataType::Utf8View,
            Self::Exists | Self::Valid => DataType::Boolean,
            Self::Keys | Self::Elements => DataType::new_list(DataType::Utf8View, true),
            Self::ArrayLength => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|own| own.to_array(call.number_rows));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let Some(texts) = arrays.first().and_then(|texts| texts.as_string_view_opt()) else {
            return internal_err!("{} was given no text", self.name());
        };
        let found = || find(texts, arrays.get(1));
        let values = || found().map(|found| found.into_iter().map(Option::flatten));
        Ok(ColumnarValue::Array(match self {
            Self::Extract => Arc::new(StringViewArray::from_iter(values()?.map(|own| own.map(Json::as_str)))),
            Self::ExtractString => Arc::new(StringViewArray::from_iter(values()?.map(|own| own?.to_text()))),
            Self::Exists => {
                Arc::new(BooleanArray::from_iter(found()?.into_iter().map(|own| Some(own?.is_some()))))
            }
            Self::Keys => lists(values()?.map(|own| Some(own?.members()?.into_iter().map(|(key, _)| key)))),
            Self::Elements => {
                lists(values()?.map(|own| Some(own?.elements()?.into_iter().map(Json::as_str))))
            }
            Self::ArrayLength => {
                Arc::new(Int64Array::from_iter(values()?.map(|own| Some(own?.elements()?.len() as i64))))
            }
            Self::Valid => Arc::new(BooleanArray::from_unary(texts, |text| Json::parse(text).is_ok())),
        }))
    }
}

/// For each row, `None` if an argument is null, and otherwise the value at its path, if there is one.
fn find<'a>(texts: &'a StringViewArray, paths: Option<&ArrayRef>) -> Result<Vec<Option<Option<Json<'a>>>>> {
    // Most paths are constants, which are parsed once.
    let (mut last_written, mut steps) = (None, Vec::new());
    let mut found = Vec::with_capacity(texts.len());
    for (row, text) in texts.iter().enumerate() {
        let Some(text) = text.filter(|_| paths.is_none_or(|paths| paths.is_valid(row))) else {
            found.push(None);
            continue;
        };
        if let Some(positions) = paths.and_then(|paths| paths.as_primitive_opt::<Int64Type>()) {
            steps = vec![Step::Position(positions.value(row))];
        } else if let Some(written) = paths.and_then(|paths| Some(paths.as_string_view_opt()?.value(row)))
            && last_written.replace(written) != Some(written)
        {
            steps = parse_path(written)?;
        }
        found.push(Some(steps.iter().try_fold(Json::parse(text)?, Json::at)));
    }
    Ok(found)
}

fn lists(rows: impl Iterator<Item = Option<impl Iterator<Item = impl AsRef<str>>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    lists.extend(rows.map(|items| items.map(|items| items.map(Some))));
    Arc::new(lists.finish())
}
