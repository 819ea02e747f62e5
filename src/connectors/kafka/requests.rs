//! The requests that we send.
//!
//! `kafka-protocol` pairs a request with its answer only when the broker's half is compiled too.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

pub(super) trait Request: Encodable + HeaderVersion {
    const KEY: ApiKey;
    /// Those that we can use. Later ones change its members, or the rules of transactions.
    const VERSIONS: RangeInclusive<i16>;
    type Response: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident $versions:expr, $request:ty => $response:ty;)*) => {$(
        impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSIONS: RangeInclusive<i16> = $versions;
            type Response = $response;
        }
    )*};
}

requests! {
    AddOffsetsToTxn 0..=3, AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;
    AddPartitionsToTxn 0..=3, AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    ApiVersions 0..=0, ApiVersionsRequest => ApiVersionsResponse;
    EndTxn 0..=3, EndTxnRequest => EndTxnResponse;
    Fetch 12..=13, FetchRequest => FetchResponse;
    FindCoordinator 1..=3, FindCoordinatorRequest => FindCoordinatorResponse;
    InitProducerId 0..=4, InitProducerIdRequest => InitProducerIdResponse;
    ListOffsets 2..=6, ListOffsetsRequest => ListOffsetsResponse;
    Metadata 7..=12, MetadataRequest => MetadataResponse;
    OffsetCommit 2..=8, OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch 7..=7, OffsetFetchRequest => OffsetFetchResponse;
    Produce 7..=9, ProduceRequest => ProduceResponse;
    SaslAuthenticate 0..=2, SaslAuthenticateRequest => SaslAuthenticateResponse;
    SaslHandshake 1..=1, SaslHandshakeRequest => SaslHandshakeResponse;
    TxnOffsetCommit 0..=3, TxnOffsetCommitRequest => TxnOffsetCommitResponse;
}
