//! A cluster's inputs: the logs that producers write to, each read by one partition.

mod batch;
mod ingest;
mod subjects;

pub(super) use self::ingest::{Ingest, Start};
pub(super) use self::subjects::Subjects;
