//! Overhand's tests with real processes.
