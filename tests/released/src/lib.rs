//! This compiles only while every public item of every release is there, and can be used as it could then.
//! An error here is a user's program that would break: mend the item, and never the record.

#![allow(warnings, clippy::all)]

mod v0_1_0 {
    include!("../records/0.1.0/sdk.rs");
    include!("../records/0.1.0/connectors.rs");
    include!("../records/0.1.0/shuffle.rs");
    include!("../records/0.1.0/etl.rs");
    include!("../records/0.1.0/datafusion.rs");
    include!("../records/0.1.0/ballista.rs");
}
