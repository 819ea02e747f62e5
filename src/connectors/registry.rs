//! Makes everything that lists the network connectors, from one line for each.
//!
//! The line `"name" => Variant(folder::{Input, Output})` asks for these:
//!
//! - a cargo feature `name` that enables `network`. It is also the key in `[input]` and in an output
//! - `Input`, which is an [`Inbound`](super::common::inbound::Inbound), and `Output`, which is an
//!   [`Outbound`](super::common::outbound::Outbound)
//! - `name/schema.json`, with the definitions `input.name` and `output.name`
//!
//! What the folder exports becomes part of [`crate::connectors`].

/// A network connector, whether or not it is in this build.
pub(crate) struct Entry {
    /// Its key in a flow, and its cargo feature.
    pub name: &'static str,
    /// A JSON object of its definitions in the schema of flows.
    pub schema: &'static str,
}

macro_rules! register {
    ($($name:literal => $variant:ident($folder:ident::{$input:ident, $output:ident}),)*) => {
        $(
            #[cfg(feature = $name)]
            pub use $folder::*;
        )*

        pub(crate) const REGISTRY: &[registry::Entry] = &[$(registry::Entry {
            name: $name,
            schema: include_str!(concat!($name, "/schema.json")),
        }),*];

        /// Where messages come from. Each is acknowledged once it is committed, and no later.
        ///
        /// [`open`](Self::open) has an example.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "a program has one or two")]
        pub enum InputConnector {$(
            #[doc = concat!("See [`", stringify!($input), "`].")]
            #[cfg(feature = $name)]
            $variant($input),
        )*}

        /// Where results go. One is acknowledged when the other side has confirmed it.
        ///
        /// [`listener`](Self::listener) has an example.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "a program has one or two")]
        pub enum OutputConnector {$(
            #[doc = concat!("See [`", stringify!($output), "`].")]
            #[cfg(feature = $name)]
            $variant($output),
        )*}

        /// An [`InputConnector`] whose settings work.
        #[derive(Debug)]
        #[allow(clippy::large_enum_variant, reason = "a program has one or two")]
        enum OpenInput {$(
            #[cfg(feature = $name)]
            $variant(<$input as common::inbound::Inbound>::Open),
        )*}

        // With no connector in the build, these enums are empty and their arguments go unused.
        #[allow(unused_imports, unused_variables, clippy::needless_pass_by_value)]
        const _: () = {
            use std::net::SocketAddr;

            use gatherer_actors::{Data, SourceProgress};

            use self::common::inbound::{Inbound, Taker};
            use self::common::outbound::{Outbound, Sender};
            use crate::options::Table;

            impl InputConnector {
                /// Reads the keys of the connector `name` from `[input]`.
                pub(crate) fn read(name: &str, table: &mut Table<'_>, kept: &[String]) -> Option<Self> {
                    match name {
                        $(#[cfg(feature = $name)]
                        $name => Some(Self::$variant(<$input as Inbound>::read(table, kept))),)*
                        _ => table.not_built(name),
                    }
                }

                /// Sets the most bytes that a request may have, or a broker's message once it is
                /// decompressed.
                pub fn set_max_size(&mut self, bytes: usize) {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref mut input) => Inbound::set_max_size(input, bytes),
                    )*}
                }

                fn keep_headers(&self) -> &[String] {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref input) => Inbound::keep_headers(input),
                    )*}
                }

                #[cfg(feature = "cluster")]
                pub(crate) fn partitioned(
                    &self,
                ) -> Option<Result<std::sync::Arc<dyn PartitionedSource>, ConnectorError>> {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref input) => Inbound::partitioned(input),
                    )*}
                }

                fn open_input(&self) -> Result<OpenInput, ConnectorError> {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref input) => Inbound::open(input).map(OpenInput::$variant),
                    )*}
                }
            }

            impl OpenInput {
                fn progress(&self) -> SourceProgress {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(_) => <$input as Inbound>::progress(),
                    )*}
                }

                fn bound_to(&self) -> Option<(&'static str, SocketAddr)> {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref open) => <$input as Inbound>::bound_to(open),
                    )*}
                }

                async fn run<In: Data, Out: Data>(
                    self,
                    taker: Taker<In, Out>,
                    readiness: &Readiness,
                    stop: impl Future<Output = ()>,
                ) -> Result<(), ConnectorError> {
                    match self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(open) => <$input as Inbound>::run(open, taker, readiness, stop).await,
                    )*}
                }
            }

            impl OutputConnector {
                /// Reads the keys of the connector `name` from an output's table.
                pub(crate) fn read(name: &str, table: &mut Table<'_>) -> Option<(Self, Sending)> {
                    match name {
                        $(#[cfg(feature = $name)]
                        $name => Some((
                            Self::$variant(<$output as Outbound>::read(table)),
                            <$output as Outbound>::sending(table),
                        )),)*
                        _ => table.not_built(name),
                    }
                }

                /// Asks a database or a log whether it has what this output needs, such as its
                /// table and columns, so that a mistake is found before any input is taken.
                ///
                /// [`ConnectorError::Unavailable`] means that it cannot tell yet. Outputs that
                /// send one result at a time ask nothing. It needs a tokio runtime.
                pub async fn verify(&self) -> Result<(), ConnectorError> {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref output) => Outbound::verify(output).await,
                    )*}
                }

                fn sender(&self, listener: &str) -> Result<Sender, ConnectorError> {
                    match *self {$(
                        #[cfg(feature = $name)]
                        Self::$variant(ref output) => Outbound::open(output, listener),
                    )*}
                }
            }
        };
    };
}

pub(super) use register;
