//! What a customer's message is about. An intent routes a message, and never authorises anything.
//!
//! Everything here blocks, some of it for seconds.

mod classifier;
mod encoder;
mod examples;
mod folder;
mod layers;
mod likeness;
mod ridge;
mod weights;
mod windows;

pub use classifier::{Classifier, Reading};
pub use encoder::Encoder;
pub use examples::{Example, built_in};
pub use folder::{MODEL, ModelFolder};
pub use windows::Window;
