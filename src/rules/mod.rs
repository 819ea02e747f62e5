//! QBroker rulesets.
