//! The step that writes a checkpoint, or finds it written, and then takes the place of its lineage.

use std::sync::{Arc, Mutex};

use overhand_sdk::{Folder, JobId, Result, Table};

use super::CheckpointReport;
use super::job::Job;
use super::parts::Repeats;
use super::plan::{Plan, Source, Step};
use super::stages::prepare;
use super::tasks::Task;
use crate::Place;
use crate::checkpoint::{Draft, Origin, table_of};
use crate::scratch::{Scratch, random_id};
use crate::storage::LocalFolder;
use crate::sync::lock;

pub(super) struct Checkpointing {
    /// `None` for a local checkpoint.
    place: Option<Place>,
    state: Mutex<State>,
}

#[derive(Clone)]
enum State {
    Wanted(Plan),
    /// With the plan that scans it.
    Written(Plan),
}

impl Checkpointing {
    pub(super) fn new(input: Plan, place: Option<Place>) -> Self {
        Self { place, state: Mutex::new(State::Wanted(input)) }
    }

    /// Its input, and once it is written its scan.
    pub(super) fn plan(&self) -> Plan {
        let (State::Wanted(plan) | State::Written(plan)) = lock(&self.state).clone();
        plan
    }

    pub(super) fn is_written(&self) -> bool {
        matches!(*lock(&self.state), State::Written(_))
    }

    pub(super) fn place_name(&self) -> String {
        self.place.as_ref().map_or("the scratch folder".to_owned(), |place| place.location.to_string())
    }

    fn folder(&self, job: &Job) -> Result<Arc<dyn Folder>> {
        let session = &job.session.0;
        match &self.place {
            Some(place) => place.open(&session.registry),
            None => {
                let parent = &session.scratch[random_id() as usize % session.scratch.len()];
                Ok(LocalFolder::all_of(&Arc::new(Scratch::private(std::slice::from_ref(parent))?))
                    .swap_remove(0))
            }
        }
    }

    /// Call it during the step's turn.
    pub(super) async fn write(&self, job: &Arc<Job>) -> Result<()> {
        let State::Wanted(input) = lock(&self.state).clone() else { return Ok(()) };
        let (table, report) = self.resume_or_compute(job, &input).await?;
        let name = match &self.place {
            Some(place) => format!("the checkpoint at {}", place.location),
            None => "a local checkpoint".to_owned(),
        };
        *lock(&self.state) =
            State::Written(Plan::of_source(Source { counts_as_input: false, ..Source::new(table, name) }));
        // Other datasets may hold these steps, and can run them again where that gives the same rows.
        let repeats =
            |plan: &Plan| plan.stored().is_none_or(|(parts, _)| parts.repeats_anew != Repeats::Never);
        let shuffles = input.lineage().filter(|plan| !matches!(plan.step, Step::Persist(_)));
        shuffles.filter(repeats).for_each(|plan| plan.store(None));
        job.add_checkpoint(report);
        Ok(())
    }

    async fn resume_or_compute(&self, job: &Arc<Job>, input: &Plan) -> Result<(Table, CheckpointReport)> {
        let (folder, facts) = (self.folder(job)?, job.facts(input).await?);
        let origin = match facts.unknown {
            None => Origin::new(facts.plan, facts.inputs),
            Some(_) => Origin::unknown(),
        };
        let draft =
            Arc::new(Draft::start(folder.clone(), input.schema.clone(), origin, JobId::random()).await?);
        let mut report =
            CheckpointReport { location: self.place_name(), resumed: false, reason: None, parts_kept: 0 };
        if let Some(standing) = draft.resume().await {
            return Ok((table_of(folder, standing)?, CheckpointReport { resumed: true, ..report }));
        }
        report.reason =
            draft.difference().map(|difference| facts.unknown.clone().unwrap_or(difference.to_owned()));

        let parts = prepare(job, input).await?;
        let may_resume =
            self.place.is_some() && facts.unknown.is_none() && parts.repeats_anew != Repeats::Never;
        let division = may_resume.then(|| parts.division.to_string());
        let finished =
            Arc::new(division.as_ref().map(|division| draft.finished(division)).unwrap_or_default());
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
                    .commit(facts.shape.clone(), written.into_iter().filter_map(|(part, _)| part).collect())
                    .await?
            }
            Err(error) => draft.fail(error, may_resume).await?,
        };
        Ok((table_of(folder, manifest)?, report))
    }
}
