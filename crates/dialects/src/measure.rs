//! An upper bound on the input tokens of a request's parts, and what in them has no bound.
//!
//! No token is shorter than a byte, so bytes bound tokens under any tokenizer. The dialects' blocks and tools do not
//! clash, and compatible servers mix them, so one walk serves all.

use icu_normalizer::ComposingNormalizerBorrowed;

use crate::json::{Json, Lenient};
use crate::{Feature, ImageRule};

/// A chat template's own words: a default system prompt, the date, the opening of the answer.
const TEMPLATE: u64 = 256;
/// What a provider tells the model about using tools or following a schema.
const TOOL_INSTRUCTIONS: u64 = 1024;
/// The definition of a tool that the request only names.
const BUILT_IN_TOOL: u64 = 8192;
/// Quotes, a separator, and a line break with its indent.
const PUNCTUATION: u64 = 4;
/// Text is checked for ASCII this many bytes at a time.
const BLOCK: usize = 16;
/// Tools that the provider defines and the caller runs, by the start of their `type`.
const BUILT_IN: [&str; 8] = [
    "bash_",
    "text_editor_",
    "computer",
    "memory_",
    "browser_toolset_",
    "wait_",
    "apply_patch",
    "local_shell",
];

/// The dearest kind of cache write that a request allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CacheWrite {
    #[default]
    None,
    Short,
    Long,
}

pub(crate) struct Measure {
    images: ImageRule,
    tokens: u64,
    has_instructions: bool,
    largest_tool: u64,
    /// Each one stands for a tool's whole definition.
    tool_references: u64,
    pub cache: CacheWrite,
    /// Each with the first thing in the request that asks for it.
    pub features: Vec<(Feature, String)>,
}

/// Some tokenizers normalise first, and one character can become eighteen.
fn text_bytes(text: &str) -> u64 {
    // The first bytes of accented Latin letters, Cyrillic and most Han characters, none of which grows.
    let may_grow = |byte: u8| byte >= 0xc2 && !matches!(byte, 0xc3 | 0xd0..=0xd3 | 0xe4..=0xe9);
    let mut bytes = text.len();
    for (block, run) in text.as_bytes().chunks(BLOCK).enumerate().filter(|(_, run)| !run.is_ascii()) {
        for (place, first) in run.iter().enumerate().filter(|(_, byte)| may_grow(**byte)) {
            let letter = &text[block * BLOCK + place..][..first.leading_ones() as usize];
            bytes +=
                ComposingNormalizerBorrowed::new_nfkc().normalize(letter).len().saturating_sub(letter.len());
        }
    }
    bytes as u64
}

/// The text as a template may print it inside JSON, with `\uXXXX` for whatever is not plain ASCII.
fn escaped_bytes(text: &str) -> u64 {
    let escaped = |byte: u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 => 6,
        0x80.. => 3,
        _ => 1,
    };
    text.bytes().map(escaped).sum::<u64>().max(text_bytes(text))
}

impl Measure {
    pub fn new(images: ImageRule) -> Self {
        Self {
            images,
            tokens: 0,
            has_instructions: false,
            largest_tool: 0,
            tool_references: 0,
            cache: CacheWrite::None,
            features: Vec::new(),
        }
    }

    pub fn input_tokens(&self) -> u64 {
        let own_words = TEMPLATE + if self.has_instructions { TOOL_INSTRUCTIONS } else { 0 };
        self.tokens
            .saturating_add(own_words)
            .saturating_add(self.tool_references.saturating_mul(self.largest_tool))
    }

    /// What has been counted apart from the provider's own words.
    pub fn own_tokens(&self) -> u64 {
        self.tokens
    }

    fn add(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
    }

    pub fn note(&mut self, feature: Feature, cause: &str) {
        if self.features.iter().all(|(noted, _)| *noted != feature) {
            self.features.push((feature, format!("{cause:.64}")));
        }
    }

    /// `control` is a `cache_control`, a breakpoint or the like.
    pub fn cache_control(&mut self, control: &Json<'_>) {
        let write = match control.at("ttl") {
            _ if control.is_null() => CacheWrite::None,
            Json::Null => CacheWrite::Short,
            ttl if matches!(ttl.as_str(), Some("5m" | "30m")) => CacheWrite::Short,
            _ => CacheWrite::Long,
        };
        self.cache = self.cache.max(write);
    }

    /// Any JSON that may be shown to the model as JSON.
    pub fn data(&mut self, value: &Json<'_>) {
        self.add(PUNCTUATION);
        match value {
            Json::Str(text) => self.add(escaped_bytes(text)),
            // `1e300` may be written out.
            Json::Number(_) => self.add(value.as_f64().map_or(0, |number| number.to_string().len() as u64)),
            Json::Null | Json::Bool(_) => self.add("false".len() as u64),
            Json::Array(items) => items.iter().for_each(|item| self.data(item)),
            Json::Object(members) => members.iter().for_each(|(key, value)| self.member(key, value)),
        }
    }

    fn member(&mut self, key: &str, value: &Json<'_>) {
        self.add(escaped_bytes(key) + PUNCTUATION);
        self.data(value);
    }

    /// A form for the answer.
    pub fn schema(&mut self, format: &Json<'_>) {
        self.has_instructions |= format.is_set() && format.word("type") != Some("text");
    }

    /// Text, a message or a block, or a list of them.
    pub fn content(&mut self, content: &Json<'_>) {
        match content {
            Json::Str(text) => self.add(text_bytes(text) + PUNCTUATION),
            Json::Array(items) => items.iter().for_each(|item| self.content(item)),
            Json::Object(_) => self.block(content),
            _ => self.data(content),
        }
    }

    fn block(&mut self, block: &Json<'_>) {
        let kind = block.word("type").unwrap_or_default();
        if let Some(feature) = feature_of_block(kind, block) {
            self.note(feature, if kind.is_empty() { "id" } else { kind });
        }
        self.tool_references += u64::from(kind == "tool_reference");
        let is_image =
            matches!(kind, "image" | "input_image" | "computer_screenshot") || block.at("image_url").is_set();
        if is_image {
            self.image(kind, block);
        }
        let is_plain_document = kind == "document" && is_plain_text(block);
        for (key, value) in block.iter_object().into_iter().flatten() {
            match key {
                "cache_control" | "prompt_cache_breakpoint" => self.cache_control(value),
                "source" if is_plain_document => self.content(value),
                // Encoded bytes are not text: they count as an image, or under their feature's reserve.
                "source" | "image_url" if is_image => {}
                "source" if kind == "document" => {}
                "file" | "file_data" | "input_audio" | "video_url" | "audio_url"
                    if key == kind || kind == "input_file" => {}
                "audio" if value.is_set() => self.note(Feature::Audio, key),
                "content" | "text" | "output" | "thinking" | "summary" | "data" => self.content(value),
                "tools" => self.tools(value),
                "tool" if value.at("definition").is_set() => self.tool(value.at("definition")),
                _ => self.member(key, value),
            }
        }
    }

    fn image(&mut self, kind: &str, block: &Json<'_>) {
        // Chat Completions nests what Responses spells flat.
        let (url, detail) = match block.at("image_url") {
            nested @ Json::Object(_) => (nested.word("url"), nested.word("detail")),
            flat => (flat.as_str(), block.word("detail")),
        };
        let tokens = self.images.tokens(url, detail).unwrap_or_else(|known| {
            self.note(Feature::ImageSize, kind);
            known
        });
        self.add(tokens);
    }

    pub fn tools(&mut self, tools: &Json<'_>) {
        match tools {
            Json::Array(tools) => tools.iter().for_each(|tool| self.tool(tool)),
            other => self.data(other),
        }
    }

    fn tool(&mut self, tool: &Json<'_>) {
        self.has_instructions = true;
        self.cache_control(tool.at("cache_control"));
        self.cache_control(tool.at("prompt_cache_breakpoint"));
        match tool.word("type").unwrap_or("custom") {
            "function" | "custom" => {}
            "namespace" => {
                self.add(escaped_bytes(tool.word("description").unwrap_or_default()));
                self.data(tool.at("name"));
                return self.tools(tool.at("tools"));
            }
            "tool_search" if tool.word("execution") == Some("client") => self.add(BUILT_IN_TOOL),
            "shell" if tool.at("environment").word("type") == Some("local") => self.add(BUILT_IN_TOOL),
            kind if BUILT_IN.iter().any(|start| kind.starts_with(start)) => self.add(BUILT_IN_TOOL),
            kind => self.note(Feature::of_hosted_tool(kind), kind),
        }
        let before = self.tokens;
        self.data(tool);
        self.largest_tool = self.largest_tool.max(self.tokens - before);
    }
}

/// Citations cut a document into pieces, each with a label of unknown length.
fn is_plain_text(document: &Json<'_>) -> bool {
    matches!(document.at("source").word("type"), Some("text" | "content"))
        && !document.at("citations").at("enabled").is_set()
}

fn feature_of_block(kind: &str, block: &Json<'_>) -> Option<Feature> {
    let names_file = ["file_id", "file_url"]
        .iter()
        .any(|key| block.at(key).is_set() || block.at("source").at(key).is_set());
    Some(match kind {
        _ if names_file => Feature::Files,
        "document" if is_plain_text(block) => return None,
        "image_url" => return None,
        "audio" | "input_audio" | "audio_url" => Feature::Audio,
        "file" | "input_file" | "document" | "container_upload" | "video" | "input_video" => Feature::Files,
        _ if kind.ends_with("_url") => Feature::Files,
        "item_reference" => Feature::StoredHistory,
        // Without a type and a role, an item is a reference too.
        "" if block.at("id").is_set() && block.at("role").is_null() => Feature::StoredHistory,
        // The provider puts back in what it has stored under the item's id.
        "reasoning" if block.at("id").is_set() && !block.at("encrypted_content").is_set() => {
            Feature::StoredHistory
        }
        "web_search_call" | "file_search_call" | "image_generation_call" | "code_interpreter_call" => {
            Feature::of_hosted_tool(kind)
        }
        "compaction_trigger" => Feature::Compaction,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_covered(text: &str) -> bool {
        text_bytes(text)
            >= ComposingNormalizerBorrowed::new_nfkc().normalize(text).len().max(text.len()) as u64
    }

    #[test]
    fn no_character_grows_by_more_than_is_counted() {
        assert!(('\0'..'\u{30000}').all(|letter| is_covered(letter.encode_utf8(&mut [0; 4]))));
        assert_eq!((text_bytes("é€я"), text_bytes("\u{fdfa}")), (7, 33));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nor_does_any_text(text in "(\\PC|[a-z ]{9}|[\u{fdfa}\u{3300}½\u{301}]){0,40}") {
            prop_assert!(is_covered(&text));
        }
    }
}
