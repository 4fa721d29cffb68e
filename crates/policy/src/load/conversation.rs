//! `conversation`, and a tool's `figures`.

use std::collections::BTreeMap;

use checkrein_core::{Currency, Role as MemberRole};
use checkrein_text::{Canaries, HumanTopics, Role, Source, Topics, language_codes, read_manifest};

use super::{Sources, intents, tool_list};
use crate::conversation::{Conversation, Figures, Screened, Translated};
use crate::expr::{Compiler, Expr, Names, Parsed, Shape};
use crate::pricing::Pricing;
use crate::source::{Kind, Mistake, Node, Report, Span};

const USUAL_LONGEST_MESSAGE: usize = 4000;
const MOST_MANIFEST_BYTES: usize = 1 << 20;
#[rustfmt::skip]
const KEYS: [&str; 10] = [
    "manifest", "canaries", "max_message", "fallback", "strict", "intents", "handoff", "screen_results", "proxy", "system_prompt",
];

pub(super) fn load(
    node: &Node,
    pricing: Option<&Pricing>,
    (tools, usual_role): (&[&str], Option<MemberRole>),
    sources: &Sources<'_>,
    report: &mut Report,
) -> Conversation {
    let fields = node.fields(&KEYS, report);
    let handoff = fields.section("handoff", &["role", "text"], report);
    let (mut topics, mut public, mut products) = (Topics::default(), Vec::new(), BTreeMap::new());
    for (id, product) in pricing.iter().flat_map(|pricing| &pricing.products) {
        let topic = topics.product(id, &product.name);
        public.push(Source::money(product.price, Role::Price(topic)));
        products.insert(id.clone(), topic);
    }
    let manifest = fields.read("manifest", report, |node| {
        match (sources.files)(&sources.folder().join(node.words()?)) {
            Ok(text) if text.len() > MOST_MANIFEST_BYTES => {
                Err(node.mistake("a manifest can be at most 1 MiB"))
            }
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
            Err(error) => Err(node.mistake(format!("this file cannot be read: {error}"))),
        }
    });
    public.extend(manifest.iter().flat_map(|text| read_manifest(text, &mut topics)));
    let mut canaries = Canaries::default();
    for node in fields.get("canaries").map_or(&[][..], Node::one_or_many) {
        report.keep(node.words().and_then(|text| canaries.add(text).map_err(|why| node.mistake(why))));
    }
    Conversation {
        longest_message: fields
            .read("max_message", report, |node| node.count(1..=100_000))
            .unwrap_or(USUAL_LONGEST_MESSAGE),
        is_strict: fields.read("strict", report, Node::flag).unwrap_or(false),
        fallbacks: fields.read("fallback", report, translated).unwrap_or_default(),
        handoff_texts: handoff.read("text", report, translated).unwrap_or_default(),
        handoff_role: handoff
            .read("role", report, handoff_role)
            .or(usual_role)
            .unwrap_or(MemberRole::APPROVER),
        human_topics: manifest.as_deref().map(HumanTopics::read).unwrap_or_default(),
        intents: fields.get("intents").map(|node| intents::load(node, report)).unwrap_or_default(),
        screened: fields
            .read("screen_results", report, |node| screened(node, tools))
            .unwrap_or(Screened::Tools(Vec::new())),
        guards_proxy: fields.read("proxy", report, Node::flag).unwrap_or(true),
        briefs_model: fields.read("system_prompt", report, Node::flag).unwrap_or(false),
        canaries,
        topics,
        public,
        products,
        manifest,
    }
}

fn handoff_role(node: &Node) -> Result<MemberRole, Mistake> {
    let role = Some(node.parsed()?).filter(|role| *role != MemberRole::AGENT);
    role.ok_or_else(|| node.mistake("an agent cannot end its own hand-off"))
}

fn screened(node: &Node, tools: &[&str]) -> Result<Screened, Mistake> {
    Ok(match node.flag() {
        Ok(true) => Screened::All,
        Ok(false) => Screened::Tools(Vec::new()),
        Err(_) => Screened::Tools(tool_list(node, tools)?),
    })
}

/// One text for all languages, or one for each.
fn translated(node: &Node) -> Result<Translated, Mistake> {
    let codes: Vec<_> = language_codes().collect();
    let Kind::Map(entries) = &node.kind else {
        return codes.iter().map(|code| Ok((*code, node.words()?.into()))).collect();
    };
    entries
        .iter()
        .map(|(key, text)| Ok((key.keyword("language", &codes, |code| code)?, text.words()?.into())))
        .collect()
}

/// Arguments are the model's words, and so no source.
struct OnlyResult<'p>(&'p mut Parsed);

impl Names for OnlyResult<'_> {
    fn resolve(&mut self, name: &str, _: Option<&str>, span: &Span) -> Result<(usize, Shape), Mistake> {
        Err(Mistake::unknown(span, "name", name, ["result"]))
    }

    fn parsed(&mut self) -> &mut Parsed {
        self.0
    }
}

pub(super) fn figures(node: &Node, parsed: &mut Parsed, report: &mut Report) -> Option<Figures> {
    let fields = node.fields(&["minor", "major", "currency", "percent"], report);
    let mut compile = |node: &Node| {
        let locals = vec![("result".into(), Shape::Any)];
        Compiler { names: &mut OnlyResult(parsed), span: &node.span, locals }
            .compile(node.words()?)
            .map(|(expr, _)| expr)
    };
    report.keep(match ["minor", "major", "currency", "percent"].map(|key| fields.get(key)) {
        [None, None, None, Some(percent)] => compile(percent).map(Figures::Percent),
        [Some(values), major @ None, Some(currency), None]
        | [None, major @ Some(values), Some(currency), None] => compile(values).and_then(|values| {
            let currency = currency
                .name()
                .parse::<Currency>()
                .map_or_else(|_| compile(currency), |code| Ok(Expr::Literal(code.code().into())))?;
            Ok(Figures::Money { values, is_major: major.is_some(), currency })
        }),
        _ => Err(node.mistake("a figure is a `percent`, or `minor` or `major` with a `currency`")),
    })
}
