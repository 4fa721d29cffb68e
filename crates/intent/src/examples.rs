//! The examples that every classifier starts from.

const FILES: [&str; 2] = [include_str!("../intents/en.txt"), include_str!("../intents/ru.txt")];

#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    pub intent: &'a str,
    pub text: &'a str,
}

/// In each file, a line `== name` begins an intent, and one that begins with `# ` is a comment.
pub fn built_in() -> Vec<Example<'static>> {
    let lines = FILES.iter().flat_map(|file| file.lines()).map(str::trim);
    let (mut intent, mut examples) = ("", Vec::new());
    for text in lines.filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        match text.strip_prefix("== ") {
            Some(name) => intent = name,
            None => examples.push(Example { intent, text }),
        }
    }
    examples
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use checkrein_text::INTENTS;

    use super::*;

    #[test]
    fn the_examples_are_of_the_built_in_intents_and_none_is_given_twice() {
        let examples = built_in();
        assert_eq!(examples.iter().map(|example| example.intent).collect::<BTreeSet<_>>(), INTENTS.into());
        assert_eq!(
            examples.iter().map(|example| example.text).collect::<BTreeSet<_>>().len(),
            examples.len()
        );
    }
}
