//! Every built-in sender, and those that a config describes.

mod bodies;
mod custom;
mod handshakes;
mod published;
mod repeats;
mod rfc9421;
pub mod signer;
mod table;
