//! Charts as SVG shapes with HTML labels, since the pages allow no inline style. Every figure is also there as text.

use maud::{Markup, html};

const SCALE: u64 = 1000;
/// So that a small amount can still be told from none.
const THINNEST: u64 = 8;

fn share(value: u64, whole: u64) -> u64 {
    let share = u128::from(value) * u128::from(SCALE) / u128::from(whole.max(1));
    if value == 0 { 0 } else { u64::try_from(share).unwrap_or(SCALE).clamp(THINNEST, SCALE) }
}

/// One bar of parts, each with its class, that add up to at most `whole`.
pub(super) fn bar(parts: &[(u64, &str)], whole: u64) -> Markup {
    let starts =
        parts.iter().scan(0, |end, (value, _)| Some(std::mem::replace(end, *end + share(*value, whole))));
    html! {
        svg.bar viewBox={ "0 0 " (SCALE) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for ((value, class), start) in parts.iter().zip(starts) { rect class=(class) x=(start) width=(share(*value, whole)) height="1" {} }
        }
    }
}

pub(super) fn labelled(label: &Markup, figure: &str, bar: &Markup) -> Markup {
    html! { .meter { span { (label) } span.figure { (figure) } (bar) } }
}

/// Use against a limit, in a warning colour from 80% on.
pub(super) fn meter(label: &Markup, figure: &str, [used, held]: [u64; 2], limit: u64) -> Markup {
    let class = if share(used.saturating_add(held), limit) >= SCALE * 8 / 10 { "warn" } else { "main" };
    labelled(label, figure, &bar(&[(used, class), (held, "held")], limit))
}

pub(super) struct Column {
    pub label: String,
    pub description: String,
    /// Used, and held.
    pub values: [u64; 2],
}

/// Columns under a line at `limit`, which has its own label. A limit far above them all would flatten them, so the
/// tallest is then described in its place, and stands only half as high as the line would.
pub(super) fn columns(columns: &[Column], limit: Option<(u64, String)>) -> Markup {
    let total = |column: &Column| column.values[0].saturating_add(column.values[1]);
    let tallest = columns.iter().max_by_key(|column| total(column)).filter(|column| total(column) > 0);
    let limit = limit.filter(|(limit, _)| tallest.is_none_or(|tallest| *limit / 4 <= total(tallest)));
    let top = match (tallest.map_or(0, total), &limit) {
        (tallest, Some((limit, _))) => tallest.max(*limit),
        (tallest, None) => tallest.saturating_mul(2),
    };
    let caption = limit.as_ref().map(|(_, label)| label).or(tallest.map(|tallest| &tallest.description));
    html! {
        figure.columns.many[columns.len() > 10] {
            @if let Some(caption) = caption { figcaption { (caption) } }
            ol {
                @for column in columns {
                    @let [used, held] = column.values.map(|value| share(value, top));
                    li title=(column.description) {
                        svg viewBox={ "0 0 10 " (SCALE) } preserveAspectRatio="none" role="img" aria-label=(column.description) {
                            rect.main x="2" width="6" y=(SCALE - used) height=(used) {}
                            rect.held x="2" width="6" y=(SCALE.saturating_sub(used + held)) height=(held) {}
                            @if let Some((limit, _)) = limit { line x2="10" y1=(SCALE - share(limit, top)) y2=(SCALE - share(limit, top)) {} }
                        }
                        span { (column.label) }
                    }
                }
            }
        }
    }
}
