//! The most tokens that one image can count.

use data_encoding::BASE64;

use crate::Vendor;

const ANTHROPIC: u64 = 4784;
/// Eight tiles at 170, or 1,536 patches at the highest known factor, 2.46.
const OPENAI_RESIZED: u64 = 4000;
/// 2,833, and eight tiles at 5,667.
const GPT_4O_MINI: u64 = 48_169;
/// 2,500 patches at 2.46.
const OPENAI_HIGH_DETAIL: u64 = 6150;
const PATCH_PIXELS: u64 = 32;
/// A JPEG gives its size only after its metadata.
const HEAD_CHARACTERS: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageRule {
    /// The provider shrinks every image to this many tokens.
    AtMost(u64),
    /// It shrinks an image to this many only when asked to, and otherwise counts every patch.
    ByPixels(u64),
}

impl ImageRule {
    /// For a model of the vendor's own.
    pub fn of(vendor: Vendor, model: &str) -> Self {
        let resizing = [
            "gpt-3",
            "gpt-4",
            "chatgpt-4",
            "ft:",
            "o1",
            "o3",
            "o4",
            "gpt-5-",
            "gpt-5.1",
            "gpt-5.2",
            "gpt-5.3",
        ];
        match vendor {
            Vendor::Anthropic => Self::AtMost(ANTHROPIC),
            _ if model.contains("gpt-4o-mini") => Self::AtMost(GPT_4O_MINI),
            _ if model == "gpt-5" || resizing.iter().any(|family| model.starts_with(family)) => {
                Self::AtMost(OPENAI_RESIZED)
            }
            _ => Self::ByPixels(OPENAI_HIGH_DETAIL),
        }
    }

    /// For a name that could stand for any model.
    pub fn for_unknown(vendor: Vendor) -> Self {
        if vendor == Vendor::Anthropic { Self::AtMost(ANTHROPIC) } else { Self::ByPixels(GPT_4O_MINI) }
    }

    /// `Err` holds the part that is known of an image whose size is not.
    pub(crate) fn tokens(self, url: Option<&str>, detail: Option<&str>) -> Result<u64, u64> {
        match self {
            Self::AtMost(tokens) => Ok(tokens),
            Self::ByPixels(tokens) if matches!(detail, Some("low" | "high")) => Ok(tokens),
            Self::ByPixels(least) => {
                Ok(url.and_then(patches).ok_or(least)?.saturating_mul(5).div_ceil(2).max(least))
            }
        }
    }
}

fn patches(url: &str) -> Option<u64> {
    let (_, encoded) = url.strip_prefix("data:")?.split_once(";base64,")?;
    let head = &encoded.as_bytes()[..encoded.len().min(HEAD_CHARACTERS) / 4 * 4];
    let size = imagesize::blob_size(&BASE64.decode(head).ok()?).ok()?;
    let [across, down] = [size.width, size.height].map(|pixels| (pixels as u64).div_ceil(PATCH_PIXELS));
    Some(across.saturating_mul(down))
}
