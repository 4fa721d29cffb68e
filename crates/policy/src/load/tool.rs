use std::time::Duration;

use checkrein_core::action::{Effect, Method};
use checkrein_core::caps::Allowance;
use checkrein_core::json::MAX_SAFE_INTEGER;
use checkrein_core::{Currency, Digest, Money, Name, Role};
use serde_json::{Value, json};

use super::fact::field_path;
use super::library::{Definition, Entry, Library};
use super::profile::find_backend;
use super::request::REQUEST_KEYS;
use super::scope::Scope;
use super::stripe::{REFUND_KEYS, Refunding};
use super::{TEN_YEARS, conversation, mcp, name_of, pricing, stage};
use crate::backend::Backend;
use crate::backend::Wire;
use crate::expr::{Expr, Parsed, Part, Shape, Template};
use crate::mcp::{STATUS_TOOL, check_form, schema_of, without_nulls};
use crate::pricing::QUOTE_TOOL;
use crate::request::{Body, RequestPlan};
use crate::schema::Schema;
use crate::source::{Fields, Mistake, Node, Report};
use crate::tool::{Amount, Approval, Exception, FieldPath, Reconcile, Rule, Show, Stage, Tool};

const MOST_APPROVERS: u32 = 20;

pub(super) fn load(
    key: &Node,
    node: &Node,
    library: &Library<'_>,
    parsed: &mut Parsed,
    report: &mut Report,
) -> Option<Tool> {
    let name = report.keep(name_of(key, "a tool"))?;
    let mut definition = library.define(key, node, report);
    if let Some(node) = definition.fields.get("requires_quote").cloned() {
        pricing::require_quote(&mut definition, &node, library.pricing, report)?;
    }
    let is_shadow =
        |(_, rule): &mut Entry| rule.get("shadow").and_then(|flag| report.keep(flag.flag())) == Some(true);
    let shadows: Vec<_> = definition.rules.extract_if(.., is_shadow).collect();
    let fields = &definition.fields;
    let figures = fields.get("figures").map_or(&[][..], Node::one_or_many);
    let figures = figures.iter().filter_map(|node| conversation::figures(node, parsed, report)).collect();
    let pinned = report.keep(pin_of(fields, library.backends))?;
    let arguments = match pinned {
        Some((call, pinned)) if fields.get("arguments").is_none() => {
            report.keep(schema_of(pinned).map_err(|why| {
                call.mistake(format!("this tool cannot be used as it is pinned: {why}"))
                    .help("give the tool `arguments` of its own")
            }))
        }
        _ => Schema::closed(fields.get("arguments"), report),
    };
    // With `arguments` of its own, a tool can do without a definition that is not fit to be listed.
    let pinned = pinned
        .map(|(_, pinned)| without_nulls(pinned))
        .filter(|pinned| pinned.is_object() && check_form(pinned).is_ok());
    let shape = arguments
        .as_ref()
        .map_or(Shape::Any, |schema| Shape::of_schema(&schema.json).calling_fields("argument"));
    let effect = effect(fields, report);
    let mut scope = Scope::new(&name, shape, library, parsed, report);
    scope.declare(&definition.facts, &definition.lets);

    let rules: Vec<_> = definition.rules.iter().filter_map(|rule| scope.rule(rule)).collect();
    let amount = fields.get("amount").and_then(|node| scope.amount(node));
    let [mut resource, once_per] =
        ["resource", "once_per"].map(|key| fields.get(key).and_then(|node| scope.expression(node)));
    let approval = scope.approval(fields);
    let exception =
        fields.get("exception").and_then(|node| scope.exception(node, fields.get("amount").is_some()));
    let mut reconcile = fields.get("reconcile").and_then(|node| scope.reconcile(node));
    let identifies = fields.get("identifies").and_then(|node| scope.identifies(node, arguments.as_ref()));
    let execute_node = scope.report.keep(fields.need("execute"))?;
    let refunded = execute_node.get("refund");
    let keys = if refunded.is_some() {
        &REFUND_KEYS[..]
    } else {
        &[&REQUEST_KEYS[..], &["owner", "refund"]].concat()
    };
    let execute_fields = execute_node.fields(keys, scope.report);
    let execute = match refunded {
        Some(payment) => scope.refund(&execute_fields, payment).map(
            |Refunding { execute, reconcile: search, resource: payment }| {
                reconcile = Some(search);
                resource.get_or_insert(payment);
                execute
            },
        ),
        None => scope.request(&execute_fields, &[action()]),
    };

    // A false alarm, from a word such as "transaction", costs only a little time.
    scope.reads.action = refunded.is_some() || execute_node.to_json().to_string().contains("action");

    let digest = digest(&definition, &scope);
    // After the digest, so that putting a rule on trial voids no approval.
    let shadows = shadows.iter().filter_map(|rule| scope.rule(rule)).collect();
    let has_pins = !scope.pins.is_empty();
    let Scope { slots, stages, reads, .. } = scope;
    let slowest = |stage: &Vec<crate::tool::Fact>| {
        stage.iter().map(|fact| library.backends[fact.request.backend].timeout).max()
    };
    let tool = Tool {
        effect,
        shadows,
        // The gateway's own tool sends nothing.
        stage: match library.pricing.is_some() && name == QUOTE_TOOL {
            true => Stage::Live,
            false => fields.read("stage", report, stage::read).unwrap_or(library.stage),
        },
        criteria: criteria(fields, node, (effect, approval.by_subject), library.has_judges, report),
        is_tenant_wide: fields
            .read("scope", report, |node| node.keyword("scope", &["tenant"], |word| word))
            .is_some(),
        price: fields.read("price", report, Node::microdollars).filter(|price| *price > 0),
        is_repeatable: fields.read("repeatable", report, Node::flag).unwrap_or(false),
        description: fields
            .read("description", report, Node::text)
            .map(str::trim)
            .or_else(|| pinned.as_ref()?["description"].as_str())
            .unwrap_or_default()
            .into(),
        reply: fields.read("reply", report, |node| reply(node, arguments.as_ref(), library.has_conversation)),
        requires_quote: fields.get("requires_quote").is_some(),
        figures,
        pinned,
        has_pins,
        result_owner: execute_fields.read("owner", report, |node| field_path(node, &Shape::Any)),
        definition: digest,
        arguments: arguments?,
        facts_time: stages.iter().filter_map(slowest).sum::<Duration>(),
        rule_names: rules.iter().map(|rule| rule.name.clone()).collect(),
        execute: execute?,
        name,
        slots,
        stages,
        rules,
        amount,
        resource,
        once_per,
        approval,
        exception,
        identifies,
        reconcile,
        reads,
    };
    check_consistency(&tool, &definition, node, report);
    check_backends(&tool, &definition, library.backends, report);
    Some(tool)
}

fn criteria(
    fields: &Fields,
    own: &Node,
    (effect, by_subject): (Effect, bool),
    has_judges: bool,
    report: &mut Report,
) -> Option<String> {
    let text = fields.read("criteria", report, Node::words);
    let why_not = match effect {
        Effect::Reversible if by_subject => "the customer confirms its calls",
        Effect::Reversible if !has_judges => return None,
        Effect::Reversible if text.is_none() => {
            let warning = Mistake::new(
                &fields.span,
                "this tool has no `criteria`, so a person decides its calls and no judge",
            );
            report.warn(warning);
            return None;
        }
        Effect::Reversible => return text.map(String::from),
        _ => "it is not `reversible`",
    };
    if let Some(node) = own.get("criteria") {
        report.warn(node.mistake(format!("no judge is asked about this tool, because {why_not}")));
    }
    None
}

/// An argument of another type would not be read, and so would pass.
fn reply(node: &Node, arguments: Option<&Schema>, has_conversation: bool) -> Result<Name, Mistake> {
    let name = node.words()?.trim_start_matches("args.");
    match arguments.map(|schema| &schema.json["properties"][name]["type"]) {
        _ if !has_conversation => {
            Err(node.mistake("there is no reply guard without `conversation`").help("add `conversation: {}`"))
        }
        Some(kind) if kind != "string" => Err(node.mistake("this must name an argument of `type: string`")),
        _ => Ok(name.into()),
    }
}

/// The `call` of the tool's `execute` and the definition that is pinned for it.
fn pin_of<'a>(fields: &'a Fields, backends: &'a [Backend]) -> Result<Option<(&'a Node, &'a Value)>, Mistake> {
    let of_execute = |key| fields.get("execute")?.get(key);
    let Some((backend, call)) = of_execute("backend").zip(of_execute("call")) else { return Ok(None) };
    Ok(mcp::pinned(&backends[find_backend(backend, backends)?], call)?.map(|pinned| (call, pinned)))
}

/// What a tool asks of a backend that cannot do it.
fn check_backends(tool: &Tool, definition: &Definition, backends: &[Backend], report: &mut Report) {
    let fields = &definition.fields;
    let mut refuse = |key: &str, message: &str| {
        report.error(Mistake::new(fields.get(key).map_or(&fields.span, |node| &node.span), message));
    };
    let is_client = |request: &RequestPlan| backends[request.backend].access.is_client();
    if tool.name == STATUS_TOOL {
        refuse("", "this name is taken by the gateway's own tool");
    }
    if tool.stages.iter().flatten().any(|fact| is_client(&fact.request)) && !is_client(&tool.execute) {
        refuse("execute", "the application can supply facts only for a tool that it also executes");
    }
    if tool.reconcile.as_ref().is_some_and(|reconcile| is_client(&reconcile.request)) {
        refuse("reconcile", "the gateway cannot ask a `client` backend; a late report settles the outcome");
    }
    if matches!(tool.execute.body, Body::Refund(_)) {
        if fields.get("amount").is_none() {
            refuse("execute", "a refund needs the tool's `amount`");
        }
        if fields.get("reconcile").is_some() {
            refuse("reconcile", "the gateway finds its refunds at Stripe by itself");
        }
    } else if matches!(backends[tool.execute.backend].access.wire, Wire::Stripe)
        && tool.effect != Effect::Read
    {
        refuse("execute", "this only reads from Stripe, so the tool needs `effect: read`");
    }
}

pub(super) fn action() -> (String, Shape) {
    ("action".into(), Shape::record([("id", Shape::Scalar), ("tool", Shape::Scalar)]))
}

fn effect(fields: &Fields, report: &mut Report) -> Effect {
    let written = fields.read("effect", report, |node| node.keyword("effect", Effect::ALL, Effect::as_str));
    match (written, fields.get("effect").filter(|_| fields.get("amount").is_some())) {
        (Some(effect), Some(node)) if effect != Effect::Irreversible => {
            report.warn(node.mistake("a tool with an `amount` is always irreversible"));
            Effect::Irreversible
        }
        _ => written.unwrap_or(Effect::Irreversible),
    }
}

fn digest(definition: &Definition, scope: &Scope<'_>) -> Digest {
    let pair = |(key, value): &Entry| (key.name().to_owned(), value.to_json());
    let whole = json!({
        // The stage shows in the backend's identity, or is checked at the claim.
        "keys": definition.fields.entries.iter().filter(|(key, _)| key.name() != "stage").map(pair).collect::<Value>(),
        "names": scope.entries().map(pair).collect::<Value>(),
        "rules": definition.rules.iter().map(pair).collect::<Vec<_>>(),
        "pins": scope.pins,
    });
    Digest::of(whole.to_string().as_bytes())
}

/// Keys that contradict each other, or that would silently do nothing.
fn check_consistency(tool: &Tool, definition: &Definition, own: &Node, report: &mut Report) {
    let fields = &definition.fields;

    let result_owner = fields.get("execute").and_then(|execute| execute.get("owner"));
    let has_owner =
        result_owner.is_some() || definition.facts.iter().any(|(_, fact)| fact.get("owner").is_some());
    if !has_owner && fields.get("identifies").is_none() && fields.get("scope").is_none() {
        let message = format!("nothing ties `{}` to the run's customer", tool.name);
        let help = "name an `owner` on a fact or on a read's `execute`, or say `scope: tenant` if any customer may use it";
        report.error(Mistake::new(&fields.span, message).help(help));
    }
    let mut refuse = |node: Option<&Node>, message: &str| {
        node.into_iter().for_each(|node| report.error(node.mistake(message)))
    };
    let approvers = fields.get("approval").and_then(|approval| approval.get("count"));
    if tool.approval.by_subject && tool.approval.count > 1 && !tool.escalates() {
        refuse(approvers, "the customer is one person, and no rule asks for anyone else");
    }
    let proof = fields.get("identifies").and_then(|identifies| identifies.get("proof"));
    let is_sent = |proof: &&Node| {
        let argument = format!("args.{}", proof.name().trim_start_matches("args."));
        tool.requests().any(|request| matches!(request.body, Body::Arguments) || request.mentions(&argument))
    };
    refuse(
        proof.filter(|proof| !is_sent(proof)),
        "no request carries this argument, so the backend cannot check it",
    );
    if tool.effect == Effect::Read {
        if !matches!(tool.execute.method, Method::Get | Method::Post | Method::Call) {
            refuse(
                fields.get("effect"),
                "a read runs unchecked and may be repeated, so its method is `get` or `post`",
            );
        }
        for key in ["reconcile", "resource", "repeatable"] {
            refuse(own.get(key), &format!("a read changes nothing, so it has no `{key}`"));
        }
        refuse(fields.get("once_per"), "a read changes nothing, so it has no `once_per`");
    } else {
        refuse(result_owner, "a write's result comes too late for an owner check; put `owner` on a fact");
        refuse(fields.get("identifies"), "a tool that identifies needs `effect: read`");
    }
    if tool.is_harmless() {
        refuse(fields.get("exception"), "a read or a draft runs at once, so there is nobody to waive");
        if let Some(approval) = own.get("approval").filter(|_| !tool.escalates()) {
            let help = "use `effect: reversible`, or a rule with `else: person`";
            report.warn(
                approval.mistake(format!("a {} runs at once, so nobody approves it", tool.effect)).help(help),
            );
        }
    }
}

impl Scope<'_> {
    fn rule(&mut self, (name, node): &Entry) -> Option<Rule> {
        let fields = Fields {
            span: name.span.clone(),
            ..node.fields(&["name", "require", "message", "description", "else", "shadow"], self.report)
        };
        let name = self.report.keep(name_of(name, "a rule"));
        let otherwise = fields
            .read("else", self.report, |node| node.keyword("outcome", &["deny", "person"], |word| word));
        let require = self.report.keep(fields.need("require")).and_then(|node| self.expression(node));
        let message = match fields.get("message") {
            Some(node) => self.compile(node, &[], |compiler| compiler.template(node.words()?))?,
            None => Template { parts: vec![Part::Text(format!("The rule `{}` must hold.", name.as_ref()?))] },
        };
        let description = fields.read("description", self.report, Node::words).map(String::from);
        Some(Rule {
            description,
            name: name?,
            require: require?,
            message,
            escalates: otherwise == Some("person"),
        })
    }

    fn amount(&mut self, node: &Node) -> Option<Amount> {
        let fields = node.fields(&["minor", "major", "currency"], self.report);
        let (value, is_major) = self.report.keep(match (fields.get("minor"), fields.get("major")) {
            (Some(minor), None) => Ok((minor, false)),
            (None, Some(major)) => Ok((major, true)),
            _ => Err(node.mistake("an amount needs either `minor` or `major`")),
        })?;
        let value = self.expression(value);
        let currency = self.report.keep(fields.need("currency"))?;
        let currency = match currency.name().parse::<Currency>() {
            Ok(code) if !self.knows(currency.name()) => Expr::Literal(code.code().into()),
            _ => self.expression(currency)?,
        };
        Some(Amount { value: value?, is_major, currency })
    }

    fn approval(&mut self, tool: &Fields) -> Approval {
        let fields = tool.section("approval", &["role", "count", "expires", "show", "by"], self.report);
        let role = fields.read("role", self.report, |node| match node.parsed::<Role>()? {
            role if [Role::APP, Role::AGENT, Role::VIEWER].contains(&role) => {
                let help = "name a role of your own, such as `finance`; for the customer, say `by: subject`";
                Err(node.mistake(format!("the role `{role}` cannot approve")).help(help))
            }
            role => Ok(role),
        });
        let by = fields
            .read("by", self.report, |node| node.keyword("approver", &["role", "subject"], |word| word));
        let show = fields.named("show", self.report).iter().filter_map(|(label, node)| {
            let (value, uses) = self.tracking(|scope| scope.expression(node));
            Some(Show { label: label.name().to_owned(), value: value?, from_model: uses.arguments })
        });
        Approval {
            show: show.collect(),
            role: role.unwrap_or(Role::APPROVER),
            count: fields.read("count", self.report, |node| node.count(1..=MOST_APPROVERS)).unwrap_or(1),
            by_subject: by == Some("subject"),
            expires: fields.read("expires", self.report, |node| node.duration(TEN_YEARS)),
        }
    }

    fn exception(&mut self, node: &Node, moves_money: bool) -> Option<Exception> {
        let fields = node.fields(&["name", "when", "per_day"], self.report);
        let name = fields.require("name", self.report, |node| name_of(node, "an exception"));
        let when = self.report.keep(fields.need("when")).and_then(|node| self.expression(node));
        let mandatory = |mistake: Mistake| {
            mistake.help("an exception needs an allowance, as in `per_day: { count: 20, amount: 200 USD }`")
        };
        let per_day = self
            .report
            .keep(fields.need("per_day").map_err(mandatory))?
            .fields(&["count", "amount"], self.report);
        let count = per_day.require("count", self.report, |node| node.count(0..=MAX_SAFE_INTEGER));
        let money = self.report.keep(match (moves_money, per_day.need("amount")) {
            (true, amount) => amount.map_err(mandatory).and_then(one_for_each_currency),
            (false, Ok(amount)) => Err(amount.mistake("this bounds nothing: the tool has no `amount`")),
            (false, Err(_)) => Ok(Vec::new()),
        });
        Some(Exception { when: when?, allowance: Allowance { name: name?, count: count?, money: money? } })
    }

    fn reconcile(&mut self, node: &Node) -> Option<Reconcile> {
        let fields = node.fields(&[&REQUEST_KEYS[..], &["when"]].concat(), self.report);
        let when = fields.get("when").map(|when| {
            let (_, uses) =
                self.tracking(|scope| scope.shaped(when, &[action(), ("record".into(), Shape::Any)]));
            if !when.name().contains("record") {
                self.report
                    .error(when.mistake("this condition does not look at `record`, the backend's answer"));
            }
            (when.name().to_owned(), uses.slots.into_iter().collect())
        });
        let request = self.lookup(&fields, &[action()])?;
        // A search answers 200 whether or not it found anything.
        if when.is_none() && !request.addresses("action.id") {
            let help = "put `{action.id}` in the path, or add `when`, a condition over `record`";
            self.report.error(
                node.mistake("an answer to this lookup would not prove that the call took effect").help(help),
            );
        }
        Some(Reconcile { request, when })
    }

    fn identifies(&mut self, node: &Node, arguments: Option<&Schema>) -> Option<FieldPath> {
        let fields = node.fields(&["subject", "proof", "unverified"], self.report);
        let is_unverified = fields.read("unverified", self.report, Node::flag).unwrap_or(false);
        let shape = self.argument_shape().clone();
        fields.read("proof", self.report, |proof| {
            let name = proof.words()?.trim_start_matches("args.");
            shape.field(name, &proof.span)?;
            let required = arguments.and_then(|schema| schema.json.get("required")?.as_array());
            let is_required = required.is_some_and(|required| required.contains(&name.into()));
            if is_required { Ok(()) } else { Err(proof.mistake("the proof must be a required argument")) }
        });
        if fields.get("proof").is_none() && !is_unverified {
            let help = "name the argument that the backend checks as `proof`, or accept the risk with `unverified: true`";
            self.report.error(
                node.mistake("anyone who knows these arguments could pose as the customer").help(help),
            );
        }
        fields.require("subject", self.report, |node| field_path(node, &Shape::Any))
    }
}

fn one_for_each_currency(node: &Node) -> Result<Vec<Money>, Mistake> {
    let mut amounts: Vec<Money> = Vec::new();
    for item in node.one_or_many() {
        let amount = item.money()?;
        if amounts.iter().any(|other| other.currency == amount.currency) {
            return Err(item.mistake(format!("{} is listed twice", amount.currency)));
        }
        amounts.push(amount);
    }
    if amounts.is_empty() { Err(node.mistake("this needs a value")) } else { Ok(amounts) }
}
