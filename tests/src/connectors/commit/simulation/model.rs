//! What the table must hold. It follows the claims as they reach the store, and shares no code with the reader.

use std::collections::{BTreeSet, HashMap};

use overhand_connectors::object_store::path::Path;
use overhand_sdk::SaveMode;

/// The job that wrote it, its partition, and its task.
pub(super) type Row = (u64, i64, usize);

#[derive(Clone)]
pub(super) struct Job {
    pub(super) id: u64,
    pub(super) mode: SaveMode,
    pub(super) rows: Vec<Row>,
    /// How many commits there were when its tasks first started.
    pub(super) began_at: Option<usize>,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) jobs: HashMap<u64, Job>,
    /// Each job that has committed, and the rows after it.
    pub(super) commits: Vec<(u64, BTreeSet<Row>)>,
    /// The jobs of which a run has said that it wrote their rows.
    pub(super) reported_as_written: BTreeSet<u64>,
    /// The id in the names of each committed job's files.
    commit_ids: HashMap<u64, String>,
    version: u64,
}

impl Model {
    /// The rows after so many commits.
    pub(super) fn rows_after(&self, commits: usize) -> Vec<Row> {
        self.commits[..commits].last().into_iter().flat_map(|(_, rows)| rows).copied().collect()
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        self.rows_after(self.commits.len())
    }

    pub(super) fn has_committed(&self, job: u64) -> bool {
        self.commit_ids.contains_key(&job)
    }

    pub(super) fn note_put(&mut self, path: &Path, bytes: &[u8]) {
        if path.filename() != Some(&format!("v1.claim.{:010}", self.version + 1)) {
            return;
        }
        self.version += 1;
        let ["v1", _, action, job, commit, _] =
            str::from_utf8(bytes).unwrap().split('.').collect::<Vec<_>>()[..]
        else {
            panic!("{path} holds no record");
        };
        if action == "abort" {
            return;
        }
        let job = &self.jobs[&u64::from_str_radix(job, 16).unwrap()];
        let is_replaced = |(_, partition, _): &Row| match job.mode {
            SaveMode::OverwritePartitions => job.rows.iter().any(|(_, own, _)| own == partition),
            mode => mode == SaveMode::Overwrite,
        };
        let (replaced, kept): (Vec<Row>, Vec<Row>) = self.rows().into_iter().partition(is_replaced);
        let known = self.rows_after(job.began_at.unwrap());
        assert!(
            replaced.iter().all(|row| known.contains(row)),
            "job {} removes rows that came after it began",
            job.id
        );
        let creates = matches!(job.mode, SaveMode::Error | SaveMode::Ignore);
        assert!(!creates || self.commits.is_empty(), "job {} creates a table that exists", job.id);
        assert!(self.commit_ids.insert(job.id, commit.to_owned()).is_none(), "job {} commits twice", job.id);
        self.commits.push((job.id, kept.into_iter().chain(job.rows.iter().copied()).collect()));
    }

    pub(super) fn note_delete(&self, path: &Path) {
        let path = path.as_ref();
        for (job, partition, task) in self.rows() {
            let is_its_file = path.contains(&format!("part-{task:05}-{}", self.commit_ids[&job]));
            let is_its_folder = !path.contains("k=") || path.contains(&format!("k={partition}/"));
            assert!(!(is_its_file && is_its_folder), "{path} is deleted while it holds rows");
        }
    }
}
