//! A shared library that hands a dataset to another language. `docs/arrow.md` has the Python side.

use overhand_shuffle::arrow::ffi_stream::FFI_ArrowArrayStream;
use overhand_shuffle::{Result, Session, count_rows};

fn orders_by_status() -> Result<FFI_ArrowArrayStream> {
    let session = Session::new(overhand_etl::registry())?;
    let orders = tokio::runtime::Runtime::new()?.block_on(session.read("tpch://orders?scale=0.01"))?;
    orders.group_by(["o_orderstatus"], [count_rows().alias("orders")])?.to_c_stream()
}

/// A `struct ArrowArrayStream *`, or null after an error.
// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
pub extern "C" fn overhand_example_stream() -> Option<Box<FFI_ArrowArrayStream>> {
    orders_by_status().inspect_err(|error| eprintln!("{error}")).ok().map(Box::new)
}
