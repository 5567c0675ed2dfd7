//! Writing a checkpoint, or finding it written.

use std::sync::Arc;

use overhand_sdk::random_id;
use overhand_sdk::{Folder, JobId, Result, Table};
use overhand_shuffle_core::internal::Scratch;
use overhand_shuffle_storage::internal::{Draft, LocalFolder, Origin, table_of};

use super::prepare;
use crate::partitions::DeterministicLevel;
use crate::plan::{Checkpointing, Plan, Step};
use crate::scheduler::{CheckpointReport, Job, Task};

fn folder_of(step: &Checkpointing, job: &Job) -> Result<Arc<dyn Folder>> {
    let session = &job.session.0;
    match &step.place {
        Some(place) => place.open(&session.registry),
        None => {
            let parent = &session.scratch[random_id() as usize % session.scratch.len()];
            Ok(LocalFolder::all_of(&Arc::new(Scratch::private(std::slice::from_ref(parent))?)).swap_remove(0))
        }
    }
}

/// Call it during the step's turn.
pub(crate) async fn write(step: &Checkpointing, job: &Arc<Job>) -> Result<()> {
    if step.is_written() {
        return Ok(());
    }
    let input = step.plan();
    let (table, report) = resume_or_compute(step, job, &input).await?;
    step.set_written(table);
    // Other datasets may hold these steps, and can run them again where that gives the same rows.
    let is_repeatable = |plan: &Plan| {
        plan.stored()
            .is_none_or(|(parts, _)| parts.determinism_across_runs != DeterministicLevel::Indeterminate)
    };
    let shuffles = input.lineage().filter(|plan| !matches!(plan.step, Step::Persist(_)));
    shuffles.filter(is_repeatable).for_each(|plan| plan.store(None));
    job.add_checkpoint(report);
    Ok(())
}

async fn resume_or_compute(
    step: &Checkpointing,
    job: &Arc<Job>,
    input: &Plan,
) -> Result<(Table, CheckpointReport)> {
    let (folder, properties) = (folder_of(step, job)?, job.properties(input).await?);
    let origin = match properties.unknown {
        None => Origin::new(properties.plan, properties.inputs),
        Some(_) => Origin::unknown(),
    };
    let draft = Arc::new(Draft::start(folder.clone(), input.schema.clone(), origin, JobId::random()).await?);
    let mut report =
        CheckpointReport { location: step.place_name(), resumed: false, reason: None, parts_kept: 0 };
    if let Some(standing) = draft.resume().await {
        return Ok((table_of(folder, standing)?, CheckpointReport { resumed: true, ..report }));
    }
    report.reason =
        draft.difference().map(|difference| properties.unknown.clone().unwrap_or(difference.to_owned()));

    let parts = prepare(job, input).await?;
    let may_resume = step.place.is_some()
        && properties.unknown.is_none()
        && parts.determinism_across_runs != DeterministicLevel::Indeterminate;
    let division = may_resume.then(|| parts.division.to_string());
    let finished = Arc::new(division.as_ref().map(|division| draft.finished(division)).unwrap_or_default());
    let shared = (draft.clone(), division, finished, parts.numbers.clone());
    let write = move |task: Task| {
        let (draft, division, finished, numbers) = shared.clone();
        async move {
            let number = numbers[task.index] as u32;
            match finished.get(&number) {
                Some(part) if draft.is_whole(part).await => Ok((Some(part.clone()), true)),
                _ => Ok((draft.write_part(number, task.batches(), division.as_deref()).await?, false)),
            }
        }
    };
    let written = job.run_stage("checkpointing", &parts, (0..parts.len()).collect(), write).await;
    let manifest = match written.and_then(|written| job.root.check_cancelled().map(|()| written)) {
        Ok(written) => {
            report.parts_kept = written.iter().filter(|(_, was_kept)| *was_kept).count();
            draft
                .commit(
                    properties.partitioning.clone(),
                    written.into_iter().filter_map(|(part, _)| part).collect(),
                )
                .await?
        }
        Err(error) => draft.fail(error, may_resume).await?,
    };
    Ok((table_of(folder, manifest)?, report))
}
