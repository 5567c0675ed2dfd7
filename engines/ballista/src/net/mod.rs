//! How the processes of a cluster reach and trust each other.

mod address;
mod certificates;
mod tls;

pub(crate) use address::{DEFAULT_PORT, SchedulerAddress, in_url};
pub(crate) use certificates::make_certificates;
pub(crate) use tls::Tls;

/// The most telling part of a transport's error, which wraps it many times.
pub(crate) fn first_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |cause| cause.source()).last().unwrap_or(error);
    last.downcast_ref::<tonic::Status>()
        .map_or_else(|| last.to_string(), |status| status.message().to_owned())
}
