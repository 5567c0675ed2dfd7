//! One task of a barrier stage. All of them meet at the executor of the first.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Weak};

use ballista_core::utils::GrpcClientConfig;
use datafusion::arrow::datatypes::SchemaRef;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt};
use overhand_sdk::schema::conform;
use overhand_sdk::{BatchStream, Error, Result, async_trait};
use overhand_shuffle::BarrierContext;
use overhand_shuffle::barrier_parts::{Call, Meeting, Rendezvous};
use overhand_shuffle::internal::lock;
use prost::Message;

use super::Node;
use crate::blocks::Fetcher;
use crate::protocol::Gang;

/// The Flight action by which a task waits for the others.
pub(super) const MEET: &str = "overhand.meet";
const CALLS: [Call; 3] = [Call::Barrier, Call::AllGather, Call::End];

#[derive(Clone, Message)]
pub(super) struct Arrival {
    #[prost(fixed64, tag = 1)]
    gang: u64,
    #[prost(uint32, tag = 2)]
    tasks: u32,
    #[prost(uint32, tag = 3)]
    index: u32,
    /// Its place in [`CALLS`].
    #[prost(uint32, tag = 4)]
    call: u32,
    #[prost(bytes = "bytes", tag = 5)]
    bytes: Bytes,
    /// How many calls the task has made before.
    #[prost(uint64, tag = 6)]
    round: u64,
}

/// One task's bytes, or else why the tasks are out of step.
#[derive(Clone, Message)]
struct Answer {
    #[prost(bytes = "bytes", tag = 1)]
    bytes: Bytes,
    #[prost(string, optional, tag = 2)]
    refusal: Option<String>,
}

/// The meetings that this executor hosts. Each lasts while a task waits at it.
#[derive(Default)]
pub(super) struct Gangs(Mutex<HashMap<(u64, u64), Weak<Rendezvous>>>);

impl Gangs {
    pub(super) fn answer(
        &self,
        Arrival { gang, tasks, index, call, bytes, round }: Arrival,
    ) -> BoxStream<'static, Result<Bytes>> {
        let all = &mut *lock(&self.0);
        all.retain(|_, meeting| meeting.strong_count() > 0);
        let meeting = all.get(&(gang, round)).and_then(Weak::upgrade);
        let meeting = meeting.unwrap_or_else(|| Arc::new(Rendezvous::at_call(tasks as usize, round + 1)));
        all.insert((gang, round), Arc::downgrade(&meeting));
        let call = CALLS.get(call as usize).copied().unwrap_or(Call::End);
        let answers = async move {
            let answers = match meeting.meet(index as usize, call, bytes).await {
                Ok(all) => all.into_iter().map(|bytes| Answer { bytes, refusal: None }).collect(),
                Err(error) => vec![Answer { bytes: Bytes::new(), refusal: Some(error.message().to_owned()) }],
            };
            stream::iter(answers).map(|answer| Ok(answer.encode_to_vec().into()))
        };
        answers.flatten_stream().boxed()
    }
}

struct RemoteMeeting {
    fetcher: Arc<Fetcher>,
    gang: Gang,
    rounds: std::sync::atomic::AtomicU64,
}

#[async_trait]
impl Meeting for RemoteMeeting {
    async fn meet(&self, index: usize, call: Call, bytes: Bytes) -> Result<Vec<Bytes>> {
        let Gang { id, peers, .. } = &self.gang;
        let arrival = Arrival {
            gang: *id,
            tasks: peers.len() as u32,
            index: index as u32,
            call: CALLS.iter().take_while(|own| **own != call).count() as u32,
            bytes,
            round: self.rounds.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
        };
        let host = peers.first().cloned().unwrap_or_default();
        let answers = self.fetcher.call(host, (MEET, arrival.encode_to_vec()), &GrpcClientConfig::default());
        let bytes_of = |message: Result<Bytes>| match Answer::decode(message?).map_err(Error::external)? {
            Answer { refusal: Some(why), .. } => Err(overhand_shuffle::barrier_parts::out_of_step(&why)),
            Answer { bytes, .. } => Ok(bytes),
        };
        answers.map(bytes_of).try_collect().await
    }
}

/// What the function called `name` makes of `input`.
pub(super) fn run(
    node: &Node,
    name: &str,
    (gang, index): (Gang, usize),
    input: BatchStream,
    schema: SchemaRef,
) -> Result<BatchStream> {
    let function = node.functions.get(name).cloned().ok_or_else(|| {
        let known = Vec::from_iter(node.functions.keys().map(String::as_str)).join(", ");
        Error::invalid_argument(format!("an executor has no barrier function `{name}`, only ({known})"))
            .with_hint(
                "register it with `ClusterNode::barrier_function`, in the binary that the executors run",
            )
    })?;
    let peers = gang.peers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
    let attempt = gang.attempt;
    let meeting = Arc::new(RemoteMeeting { fetcher: node.fetcher.clone(), gang, rounds: 0.into() });
    let rows =
        stream::once(async move { function(input, BarrierContext::new(index, attempt, peers, meeting)) })
            .flatten();
    let rows = AssertUnwindSafe(rows)
        .catch_unwind()
        .map(|next| next.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))));
    Ok(rows.map(move |batch| conform(batch?, &schema, "a barrier function")).boxed())
}
