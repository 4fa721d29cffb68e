//! Checks canonical JSON against published RFC 8785 vectors, which are not part of this project.
//!
//! Each argument is a JSON Lines file of `{input, canonical}` or `{ieee754_hex, canonical}`.

use std::error::Error;

use checkrein_core::json;
use serde_json::Value;

fn canonical(vector: &Value) -> Result<String, Box<dyn Error>> {
    Ok(match (vector["input"].as_str(), vector["ieee754_hex"].as_str()) {
        (Some(text), _) => json::canonical(&serde_json::from_str::<Value>(text)?)?,
        (_, Some(bits)) => json::canonical(&f64::from_bits(u64::from_str_radix(bits, 16)?))?,
        _ => return Err("neither `input` nor `ieee754_hex`".into()),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut passed, mut failed) = (0, 0);
    for path in std::env::args().skip(1) {
        for line in std::fs::read_to_string(&path)?.lines() {
            let vector: Value = serde_json::from_str(line)?;
            // A vector without a canonical form, such as NaN, must be refused.
            if canonical(&vector).ok().as_deref() == vector["canonical"].as_str() {
                passed += 1;
            } else {
                failed += 1;
                eprintln!("{path}: differs on {line}");
            }
        }
    }
    println!("vectors: {passed} passed, {failed} failed");
    if passed > 0 && failed == 0 { Ok(()) } else { Err("canonical JSON was not confirmed".into()) }
}
