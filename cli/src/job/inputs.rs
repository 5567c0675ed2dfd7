//! The inputs as a source takes them.

use std::path::Path;

use overhand_sdk::{Error, Input, Result, parse_schema};

use crate::arguments::InputArguments;
use crate::terminal::{StandardInput, note};

pub(crate) struct Inputs {
    input: Input,
    piped: Option<StandardInput>,
}

impl Inputs {
    pub(crate) async fn gather(arguments: &InputArguments, folder: &Path) -> Result<Self> {
        let schema = arguments.schema.as_deref().map(parse_schema).transpose()?;
        let piped = match arguments.inputs.iter().any(|input| StandardInput::is_named_by(input)) {
            true => Some(StandardInput::keep(folder).await?),
            false => None,
        };
        let mut locations = arguments.inputs.iter().map(|input| match &piped {
            Some(piped) if StandardInput::is_named_by(input) => piped.location(),
            _ => input.into(),
        });
        let mut input =
            Input::new(locations.next().ok_or_else(|| Error::invalid_argument("there is no input"))?);
        input.more_locations = locations.collect();
        input.format = arguments.format.clone();
        input.options = arguments.option.iter().cloned().collect();
        input.schema = schema;
        Ok(Self { input, piped })
    }

    pub(crate) fn input(&self) -> Input {
        self.input.clone()
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        self.piped.iter().fold(error, |error, piped| piped.explain(error))
    }

    pub(crate) fn warn(&self, warnings: Vec<String>) {
        const SHOWN: usize = 10;
        let more = Some(warnings.len().saturating_sub(SHOWN)).filter(|more| *more > 0);
        for warning in warnings.into_iter().take(SHOWN).chain(more.map(|more| format!("and {more} more"))) {
            note(&format!("warning: {}", self.piped.iter().fold(warning, |own, piped| piped.reworded(&own))));
        }
    }
}
