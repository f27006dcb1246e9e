//! Model-based and fault-injection tests. `docs/proof.md` lists the guarantee that each one checks.

mod corrupt_files;
mod faults;
mod malformed_input;
mod races;
mod regressions;
mod sequences;
