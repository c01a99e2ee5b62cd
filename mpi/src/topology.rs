//! Cartesian and graph topologies.

/// A communicator's topology.
pub(crate) struct Topology;
