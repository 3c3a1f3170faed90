//! A join's part of a checkpoint. `core/storage/_source_format.py` is the format.

pub mod loading;
pub mod saving;
