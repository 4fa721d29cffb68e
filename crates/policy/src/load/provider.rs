//! `providers` and `models`.

use std::time::Duration;

use checkrein_core::Name;
use checkrein_core::json::MAX_SAFE_INTEGER;
use checkrein_dialects::{Feature, ImageRule, LimitField, Model, Tariff, Vendor};
use http::header::AUTHORIZATION;
use http::{HeaderName, Uri};

use super::{backend, name_of, price};
use crate::backend::{Access, TENANT};
use crate::prices::{self, PriceList, SAFE_OUTPUT};
use crate::provider::Provider;
use crate::source::{Fields, Mistake, Node, Report};

#[rustfmt::skip]
const KEYS: [&str; 9] = [
    "type", "url", "key", "headers", "timeout", "prices", "default_tier", "limit_field", "reserves",
];
/// As in the official SDKs.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const LONGEST_TIMEOUT: Duration = Duration::from_hours(2);
/// How long a judge's reply is still read for its cost. Its answer is waited for less long.
const JUDGE_TIMEOUT: Duration = Duration::from_mins(2);
const LONGEST_MODEL_NAME: usize = 256;

pub(super) fn load(key: &Node, node: &Node, report: &mut Report) -> Provider {
    let fields = Fields { span: key.span.clone(), ..node.fields(&KEYS, report) };
    let name = report.keep(name_of(key, "a provider")).unwrap_or_else(|| key.name().into());
    let vendors = [Vendor::OpenAi, Vendor::Anthropic];
    let vendor =
        fields.require("type", report, |node| node.keyword("provider type", &vendors, Vendor::as_str));
    let vendor = vendor.unwrap_or(Vendor::OpenAi);
    let timeout =
        fields.read("timeout", report, |node| node.duration(LONGEST_TIMEOUT)).unwrap_or(DEFAULT_TIMEOUT);
    let blank = Access { url: format!("https://{}/v1", host_of(vendor)), ..Access::default() };
    let access = access(&fields, &blank, (&name, vendor, timeout), report);
    with_tariff((name, vendor, timeout), access, &fields, report)
}

pub(super) fn host_of(vendor: Vendor) -> String {
    format!("api.{}.com", vendor.as_str())
}

/// The provider of a judge that has its own `url` and `key`.
pub(super) fn of_judge(
    name: Name,
    vendor: Vendor,
    host: &str,
    fields: &Fields,
    report: &mut Report,
) -> Provider {
    let blank = Access { url: format!("https://{host}/v1"), ..Access::default() };
    let mut access = access(fields, &blank, (&name, vendor, JUDGE_TIMEOUT), report);
    // TypeSafe's SDK adds the version itself, so its base URL is written both ways.
    if access.url.replace(TENANT, "tenant").parse::<Uri>().is_ok_and(|uri| uri.path() == "/") {
        access = Access { url: access.url + "/v1", fixed: None, ..access }.sealed(&name, JUDGE_TIMEOUT);
    }
    with_tariff((name, vendor, JUDGE_TIMEOUT), access, &Fields::default(), report)
}

fn with_tariff(
    (name, vendor, timeout): (Name, Vendor, Duration),
    access: Access,
    fields: &Fields,
    report: &mut Report,
) -> Provider {
    let uri = access.url.replace(TENANT, "tenant").parse::<Uri>().unwrap_or_default();
    let by_host = uri.host().and_then(prices::list_for_host);
    let lists: Vec<_> = prices::list_names().chain(["none"]).collect();
    let list = fields.read("prices", report, |node| node.keyword("price list", &lists, |name| name));
    let list = list.or(by_host).unwrap_or(vendor.as_str());
    // Several vendors ignore the newer field, and all of them know the older one.
    let is_other_vendor = !matches!(by_host.unwrap_or(list), "openai" | "none");
    let usual_field = if is_other_vendor { LimitField::MaxTokens } else { LimitField::MaxCompletionTokens };

    let reserve = |(key, node): &(Node, Node)| {
        Ok((key.keyword("feature", Feature::ALL, Feature::as_str)?, node.microdollars()?))
    };
    let reserves = fields.named("reserves", report).iter().filter_map(|entry| report.keep(reserve(entry)));
    let tariff = Tariff {
        provider: name,
        reserves: reserves.collect(),
        is_standard_by_default: fields
            .read("default_tier", report, |node| node.keyword("default tier", &["standard"], |word| word))
            .is_some(),
        limit_field: fields
            .read("limit_field", report, |node| node.keyword("field", LimitField::ALL, LimitField::as_str))
            .unwrap_or(usual_field),
    };
    Provider { vendor, timeout, access, list: PriceList::named(list), tariff }
}

/// `base` with the `url`, `key` and `headers` of `fields` laid over it.
pub(super) fn access(
    fields: &Fields,
    base: &Access,
    (name, vendor, timeout): (&Name, Vendor, Duration),
    report: &mut Report,
) -> Access {
    let mut access = backend::overlaid(fields, base, report);
    // Anthropic's SDK adds the version itself, so its base URL is written both ways.
    if vendor == Vendor::Anthropic && !access.url.ends_with("/v1") {
        access.url += "/v1";
    }
    let (header, prefix) = match vendor {
        Vendor::OpenAi => (AUTHORIZATION, "Bearer "),
        Vendor::Anthropic => (HeaderName::from_static("x-api-key"), ""),
    };
    fields.read("key", report, |node| backend::set_credential(node, &mut access, header, prefix));
    access.sealed(name, timeout)
}

pub(super) fn find(name: &Node, providers: &[Provider]) -> Result<usize, Mistake> {
    let (wanted, names) =
        (name.words()?, || providers.iter().map(|provider| provider.tariff.provider.as_str()));
    let unknown = || Mistake::unknown(&name.span, "provider", name.written(), names());
    names().position(|name| name == wanted).ok_or_else(unknown)
}

/// The model with its provider's place, and the listed model that it stands in for.
pub(super) fn model(
    key: &Node,
    node: &Node,
    providers: &[Provider],
    report: &mut Report,
) -> Option<(usize, Model, Option<Name>)> {
    let known = ["provider", "price", "context_window", "output_tokens", "image_tokens"];
    let fields = Fields { span: key.span.clone(), ..node.fields(&known, report) };
    let name = report.keep(key.words().and_then(|name| match name.len() {
        ..=LONGEST_MODEL_NAME => Ok(name),
        _ => Err(key.mistake("a model's name is at most 256 bytes")),
    }))?;
    let price = fields.get("price").map(|node| price::load(node, report));
    let [context_window, output_tokens, image_tokens] = ["context_window", "output_tokens", "image_tokens"]
        .map(|key| fields.read(key, report, |node| node.count(1..=MAX_SAFE_INTEGER)));
    let place = match providers {
        [_] if fields.get("provider").is_none() => 0,
        _ => fields.require("provider", report, |node| find(node, providers))?,
    };

    let provider = &providers[place];
    let listed = provider.list.and_then(|list| list.find(name));
    let unpriced =
        || key.mistake("this model needs a `price`").help("the provider's bundled list does not have it");
    let model = Model {
        name: name.into(),
        price: report.keep(price.or_else(|| Some(listed?.price.clone())).ok_or_else(unpriced))?,
        context_window,
        output_tokens: output_tokens.or(listed.map(|listed| listed.output_tokens)).unwrap_or(SAFE_OUTPUT),
        images: (image_tokens.map(ImageRule::AtMost).or(listed.map(|listed| listed.images)))
            .unwrap_or(ImageRule::for_unknown(provider.vendor)),
        always_searches: listed.is_some_and(|listed| listed.always_searches),
    };
    Some((place, model, listed.map(|listed| listed.name.clone())))
}
