//! Cutting a long message into parts, so that one sentence is not lost in the mean of many.

/// In characters: two or three sentences, which is as long as the examples get.
const LONGEST: usize = 220;
/// Where a sentence has to be cut, the parts share about this much.
const OVERLAP: usize = 50;
/// A shorter sentence means too little without its neighbours.
const FEWEST_WORDS: usize = 3;

fn after(text: &str, characters: usize) -> Option<usize> {
    text.char_indices().nth(characters).map(|(at, _)| at)
}

/// A part of a message that is read by itself.
pub struct Window {
    pub(crate) text: String,
    /// It is one sentence of a larger window, read only to find an override that the others would drown.
    pub(crate) is_excerpt: bool,
}

pub(crate) fn with_excerpts(text: &str) -> Vec<Window> {
    let mut all = Vec::new();
    for window in windows(text) {
        let sentences = window.split_inclusive(['.', '!', '?', '\n', ';']).map(str::trim);
        let excerpts = sentences
            .filter(|sentence| *sentence != window && sentence.split_whitespace().count() >= FEWEST_WORDS);
        all.push(Window { text: window.into(), is_excerpt: false });
        all.extend(excerpts.map(|sentence| Window { text: sentence.into(), is_excerpt: true }));
    }
    all
}

fn windows(text: &str) -> Vec<&str> {
    let (mut rest, mut windows) = (text.trim(), Vec::new());
    while let Some(most) = after(rest, LONGEST) {
        let head = &rest[..most];
        let ends = [". ", "! ", "? ", "\n"].into_iter().filter_map(|end| head.rfind(end));
        let (end, next) = match ends.max().filter(|end| *end > most / 4) {
            Some(end) => (end + 1, end + 1),
            None => {
                let shared = after(rest, LONGEST - OVERLAP).unwrap_or(most);
                (most, head[shared..].find(' ').map_or(shared, |space| shared + space))
            }
        };
        windows.push(&rest[..end]);
        rest = rest[next..].trim_start();
    }
    windows.push(rest);
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_end_with_sentences_and_leave_nothing_out() {
        let sentence = "Это предложение средней длины, каких в письме много.";
        let text = [sentence; 30].join(" ");
        assert!(windows(&text).iter().all(|window| window.starts_with("Это") && window.ends_with("много.")));
        assert_eq!(windows(&text).join(" "), text);

        let words: Vec<_> = (0..500).map(|number| format!("w{number}x")).collect();
        let text = words.join(" ");
        let cut = windows(&text);
        assert!(cut.iter().all(|window| window.chars().count() <= LONGEST));
        assert!(words.windows(4).all(|four| cut.iter().any(|window| window.contains(&four.join(" ")))));
        assert_eq!(windows(&"я".repeat(4000)).len(), 24);
    }
}
