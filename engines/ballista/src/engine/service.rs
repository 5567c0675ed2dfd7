//! An executor's Flight server: Ballista's, with actions for our blocks and for barriers.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, PollInfo,
    SchemaResult, Ticket,
};
use ballista_executor::flight_service::BallistaFlightService;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, async_trait};
use overhand_shuffle::barrier_parts::MAX_GATHERED_BYTES;
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::Node;
use super::barrier::MEET;
use crate::blocks::{FETCH, Wanted};

type Stock = BallistaFlightService;

pub(crate) struct Service {
    node: Arc<Node>,
    stock: Stock,
}

pub(crate) fn flight_service(node: Arc<Node>) -> FlightServiceServer<Service> {
    let stock = Stock::new(node.work_dir.to_string_lossy().into_owned());
    FlightServiceServer::new(Service { node, stock }).max_decoding_message_size(2 * MAX_GATHERED_BYTES)
}

fn blocks(node: Arc<Node>, wanted: Wanted) -> BoxStream<'static, overhand_sdk::Result<Bytes>> {
    let most = if wanted.is_paced { 1 } else { usize::MAX };
    let next = move |mut wanted: Wanted| {
        let node = node.clone();
        let read = move || Ok(Some((wanted.read_in(&node.work_dir)?.encode_to_vec().into(), wanted)));
        async move { tokio::task::spawn_blocking(read).await.map_err(Error::external)? }
    };
    let unless_done = move |wanted: Wanted| {
        let next = (!wanted.is_done()).then(|| next(wanted));
        async move { if let Some(next) = next { next.await } else { Ok(None) } }
    };
    stream::try_unfold(wanted, unless_done).take(most).boxed()
}

macro_rules! service {
    ($($name:ident($request:ty) -> $response:ty;)*) => {
        #[async_trait]
        impl FlightService for Service {
            type DoActionStream = <Stock as FlightService>::DoActionStream;
            type DoExchangeStream = <Stock as FlightService>::DoExchangeStream;
            type DoGetStream = <Stock as FlightService>::DoGetStream;
            type DoPutStream = <Stock as FlightService>::DoPutStream;
            type HandshakeStream = <Stock as FlightService>::HandshakeStream;
            type ListActionsStream = <Stock as FlightService>::ListActionsStream;
            type ListFlightsStream = <Stock as FlightService>::ListFlightsStream;

            async fn do_action(&self, request: Request<Action>) -> Result<Response<Self::DoActionStream>, Status> {
                match self.answer(request.get_ref()).map_err(|error| Status::invalid_argument(error.to_string()))? {
                    None => self.stock.do_action(request).await,
                    Some(bodies) => {
                        let messages = bodies.map_ok(arrow_flight::Result::new);
                        Ok(Response::new(messages.map_err(|error| Status::aborted(error.message())).boxed()))
                    }
                }
            }

            $(async fn $name(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                self.stock.$name(request).await
            })*
        }
    };
}

service! {
    handshake(Streaming<HandshakeRequest>) -> Self::HandshakeStream;
    list_flights(Criteria) -> Self::ListFlightsStream;
    get_flight_info(FlightDescriptor) -> FlightInfo;
    poll_flight_info(FlightDescriptor) -> PollInfo;
    get_schema(FlightDescriptor) -> SchemaResult;
    do_get(Ticket) -> Self::DoGetStream;
    do_put(Streaming<FlightData>) -> Self::DoPutStream;
    do_exchange(Streaming<FlightData>) -> Self::DoExchangeStream;
    list_actions(Empty) -> Self::ListActionsStream;
}

impl Service {
    /// `None` if the action is not ours.
    fn answer(
        &self,
        action: &Action,
    ) -> Result<Option<BoxStream<'static, overhand_sdk::Result<Bytes>>>, prost::DecodeError> {
        Ok(match action.r#type.as_str() {
            FETCH => Some(blocks(self.node.clone(), Message::decode(action.body.clone())?)),
            MEET => Some(self.node.gangs.answer(Message::decode(action.body.clone())?)),
            _ => None,
        })
    }
}
