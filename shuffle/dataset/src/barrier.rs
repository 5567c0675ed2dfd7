//! What the tasks of a barrier stage know of each other, and how they meet.

use std::fmt;
use std::sync::{Arc, Mutex};

use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::{FutureExt, StreamExt, TryFutureExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, async_trait};
use overhand_shuffle_core::internal::{cancelled, lock};
use tokio::sync::oneshot;

/// What one task may give to one `all_gather`. Every task gets that of all.
pub const MAX_GATHERED_BYTES: usize = 16 << 20;
/// An error names at most so many tasks.
const MAX_NAMED: usize = 20;

/// Which task a function runs in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionContext {
    /// Its partition, from 0.
    pub index: usize,
    /// How many partitions there are.
    pub count: usize,
    /// How many attempts came before this one.
    pub attempt: u32,
}

/// One task's link to the others of its barrier stage.
#[derive(Clone)]
#[doc(alias = "BarrierTaskContext")]
pub struct BarrierContext {
    index: usize,
    attempt: u32,
    peers: Arc<[String]>,
    meeting: Arc<dyn Meeting>,
}

impl BarrierContext {
    #[doc(hidden)]
    pub fn new(index: usize, attempt: u32, peers: Arc<[String]>, meeting: Arc<dyn Meeting>) -> Self {
        Self { index, attempt, peers, meeting }
    }

    /// This task's number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many tasks the stage has.
    pub fn count(&self) -> usize {
        self.peers.len()
    }

    /// How often the stage has started over.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Where each task runs, in their order: its executor's `host:port`, or `localhost` in a `Dataset`.
    pub fn peers(&self) -> &[String] {
        &self.peers
    }

    /// Waits until every task has called this. It fails if another ends, or makes another call, instead.
    pub async fn barrier(&self) -> Result<()> {
        self.meeting.meet(self.index, Call::Barrier, Bytes::new()).await.map(drop)
    }

    /// As [`barrier`](Self::barrier), and gives each task's `bytes`, in their order. Each may give 16 MiB.
    pub async fn all_gather(&self, bytes: impl Into<Bytes>) -> Result<Vec<Bytes>> {
        let bytes = bytes.into();
        if bytes.len() > MAX_GATHERED_BYTES {
            let message = format!("task {} gives {} bytes to all_gather", self.index, bytes.len());
            return Err(Error::invalid_argument(message).with_hint("send at most 16 MiB in each call"));
        }
        self.meeting.meet(self.index, Call::AllGather, bytes).await
    }
}

impl fmt::Debug for BarrierContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {} of {}", self.index, self.count())
    }
}

/// What a task waits for the others to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Call {
    Barrier,
    AllGather,
    End,
}

/// Where the tasks of one attempt at a stage wait for each other.
#[async_trait]
pub trait Meeting: Send + Sync {
    /// Every task's bytes, once all have made this call.
    async fn meet(&self, index: usize, call: Call, bytes: Bytes) -> Result<Vec<Bytes>>;
}

struct Arrival {
    call: Call,
    bytes: Bytes,
    answer: oneshot::Sender<Result<Vec<Bytes>>>,
}

/// A meeting in this process.
pub struct Rendezvous(Mutex<Round>);

struct Round {
    number: u64,
    arrivals: Vec<Option<Arrival>>,
    /// Once the tasks are out of step, every call fails.
    mismatch: Option<String>,
}

impl Rendezvous {
    /// For so many tasks, whose next call has this number, from 1.
    pub fn at_call(tasks: usize, number: u64) -> Self {
        let arrivals = (0..tasks).map(|_| None).collect();
        Self(Mutex::new(Round { number, arrivals, mismatch: None }))
    }
}

/// The error of tasks that have made different calls.
pub fn out_of_step(why: &str) -> Error {
    Error::invalid_argument(why).with_hint("have every task make the same calls, also one that has no rows")
}

/// `None` if all have made the same call.
fn mismatch(number: u64, calls: &[Call]) -> Option<String> {
    let those_of = |(call, did): (Call, &str)| {
        let tasks = Vec::from_iter((0..calls.len()).filter(|task| calls[*task] == call));
        let named = Vec::from_iter(tasks.iter().take(MAX_NAMED).map(usize::to_string)).join(", ");
        match tasks.len() {
            0 => None,
            1 => Some(format!("task {named} {did}")),
            2..=MAX_NAMED => Some(format!("tasks {named} {did}")),
            all => Some(format!("tasks {named} and {} more {did}", all - MAX_NAMED)),
        }
    };
    let kinds = [
        (Call::Barrier, "called barrier"),
        (Call::AllGather, "called all_gather"),
        (Call::End, "ended without it"),
    ];
    let sides = Vec::from_iter(kinds.into_iter().filter_map(those_of));
    (sides.len() > 1).then(|| format!("at call {number} of a barrier stage, {}", sides.join(", but ")))
}

impl Round {
    fn arrive(&mut self, index: usize, arrival: Arrival) -> Result<()> {
        match (&self.mismatch, self.arrivals.get_mut(index)) {
            (Some(why), _) => return Err(out_of_step(why)),
            (None, Some(place @ None)) => *place = Some(arrival),
            _ => {
                return Err(Error::invalid_argument(format!("task {index} is waiting at a barrier already"))
                    .with_hint("await each call before the next"));
            }
        }
        if self.arrivals.iter().all(Option::is_some) {
            let all = Vec::from_iter(self.arrivals.iter_mut().filter_map(Option::take));
            self.mismatch = mismatch(self.number, &Vec::from_iter(all.iter().map(|one| one.call)));
            self.number += 1;
            let gathered = Vec::from_iter(all.iter().map(|one| one.bytes.clone()));
            for one in all {
                let answer = self
                    .mismatch
                    .as_deref()
                    .map_or_else(|| Ok(gathered.clone()), |why| Err(out_of_step(why)));
                // That task may have been cancelled.
                let _ = one.answer.send(answer);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Meeting for Rendezvous {
    async fn meet(&self, index: usize, call: Call, bytes: Bytes) -> Result<Vec<Bytes>> {
        let (answer, answered) = oneshot::channel();
        lock(&self.0).arrive(index, Arrival { call, bytes, answer })?;
        answered.await.map_err(|_| cancelled())?
    }
}

/// A user's function, whose rows end only once those of every task have.
pub type BarrierFunction = Arc<dyn Fn(BatchStream, BarrierContext) -> BatchStream + Send + Sync>;

/// `function`, followed by the call that shows the others that it will make no more.
pub fn barrier_function<F: Future<Output = Result<BatchStream>> + Send + 'static>(
    function: impl Fn(BatchStream, BarrierContext) -> F + Send + Sync + 'static,
) -> BarrierFunction {
    Arc::new(move |batches, task| {
        let rows = function(batches, task.clone()).try_flatten_stream();
        let end = async move {
            stream::iter(task.meeting.meet(task.index, Call::End, Bytes::new()).await.err().map(Err))
        };
        rows.chain(end.flatten_stream()).boxed()
    })
}

/// Whether a stage starts over after this error of one task. A wrong call would only be made again.
pub fn restarts_after(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Cancelled)
}
