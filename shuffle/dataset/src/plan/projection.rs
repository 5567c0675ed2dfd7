//! Projection pushdown through joins and new columns, so that their sources read only what a later step needs.

use std::collections::HashSet;
use std::sync::Arc;

use overhand_sdk::{Result, column_index};

use super::{Join, Plan, Step};
use crate::join::{Joiner, Side};

/// A side that is joined with itself is walked twice, so the work doubles with each level.
pub(super) const MAX_DEPTH: usize = 12;

impl Plan {
    /// The same rows, with at least the columns at `wanted`. It goes through no step that stores rows or runs
    /// a user's code, since later actions count on what those have left.
    pub(super) fn narrowed(&self, wanted: &[usize]) -> Result<Self> {
        let name = |at: &usize| self.schema.field(*at).name().clone();
        let inputs = match &self.step {
            _ if self.depth > MAX_DEPTH => return Ok(self.clone()),
            Step::Scan(_) => {
                let kept = (0..self.schema.fields().len()).filter(|at| wanted.contains(at));
                return self.select(kept.map(|at| name(&at)).collect());
            }
            Step::Column(column) => {
                let (names, input): (HashSet<_>, _) = (wanted.iter().map(name).collect(), &self.inputs[0]);
                let is_kept = |own: &String| column.reads(own) || names.contains(own);
                let kept =
                    (0..input.schema.fields().len()).filter(|at| is_kept(input.schema.field(*at).name()));
                return input.narrowed(&Vec::from_iter(kept))?.with_column(column.clone());
            }
            Step::Convert => vec![self.inputs[0].narrowed(wanted)?],
            Step::Join(Join { joiner, .. }) => {
                let names: HashSet<_> = wanted.iter().map(name).collect();
                let narrowed = |side: Side| {
                    let (input, keys) = (&self.inputs[side as usize], joiner.key_columns(side));
                    let fields = input.schema.fields().iter().enumerate();
                    let kept = fields.filter(|(at, field)| keys.contains(at) || names.contains(field.name()));
                    input.narrowed(&Vec::from_iter(kept.map(|(at, _)| at)))
                };
                vec![narrowed(Side::Left)?, narrowed(Side::Right)?]
            }
            _ => return Ok(self.clone()),
        };
        if inputs.iter().zip(&self.inputs).all(|(new, old)| new.token == old.token) {
            return Ok(self.clone());
        }
        if let Step::Join(join) = &self.step {
            let (kind, keys) = (join.joiner.kind, join.joiner.keys.clone());
            let joiner = Arc::new(Joiner::new(kind, keys, [&inputs[0].schema, &inputs[1].schema])?);
            let schema = joiner.schema.clone();
            return Ok(Self::new(Step::Join(Join { joiner, ..join.clone() }), inputs, schema));
        }
        let kept =
            inputs[0].schema.fields().iter().map(|own| column_index(&self.inputs[0].schema, own.name()));
        let schema = Arc::new(self.schema.project(&kept.collect::<Result<Vec<_>>>()?)?);
        Ok(Self::new(Step::Convert, inputs, schema))
    }
}
