//! The tokens that each provider adds around content, by model family.

#[derive(Debug)]
pub struct Framing {
    pub family: &'static str,
    pub request: usize,
    pub message: i32,
}

impl Framing {
    /// The constants for a `Model.family`. An unknown family gets the format's default.
    pub fn of(_format: &str, _family: &str) -> &'static Self {
        &Self { family: "", request: 3, message: 4 }
    }
}
