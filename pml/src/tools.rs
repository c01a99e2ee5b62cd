//! What the `weft` command and Weft's own tests need. It is not part of the stable interface.
#![doc(hidden)]

// Starting a job.

// Loading and configuration.

// Opened transports.

// A running job.
