//! Flows from Mule and Synapse configurations.
