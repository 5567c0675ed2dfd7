//! Overhand's side of `jobs/broadcast.py`: a `Dataset` join with a small side.

use overhand_shuffle::{Error, JoinKind, Result, Session, sum};

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

#[tokio::main]
async fn main() -> Result<()> {
    let [job, lineitem, part, output] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err(Error::invalid_argument("usage: overhand-benchmarks-broadcast JOB LINEITEM PART OUTPUT"));
    };
    let session = Session::builder(overhand_cli::registry()).threads(2).memory(8 << 30).build()?;
    let (lineitem, brands) =
        (session.read(lineitem).await?, session.read(part).await?.select(["p_partkey", "p_brand"])?);
    let joined = lineitem.join(brands, [("l_partkey", "p_partkey")], JoinKind::Inner)?;
    let rows = match &**job {
        "written" => joined,
        _ => joined.group_by(["p_brand"], [sum("l_quantity").alias("q")])?,
    };
    rows.write(output).await.map(drop)
}
