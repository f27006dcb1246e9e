//! Value types without I/O.

mod parsers;
