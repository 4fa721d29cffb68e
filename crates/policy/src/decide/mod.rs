//! One call's way through a tool: schema, facts, rules, and the request that would be sent.
//!
//! The caller makes the lookups that [`Evaluation::lookups`] asks for and hands the answers back, so live calls,
//! rechecks and tests all run the same code.

mod facts;
mod hash;
mod reconcile;

use std::sync::Arc;

use checkrein_core::action::{
    Call, Code, Denial, Effect, Layer, Plan, Requirement, Shadowed, Shown, Status, Verdict, Waiver, Would,
};
use checkrein_core::json::{self, Raw};
use checkrein_core::{ActionId, Digest, Money, Name, RunId, Subject, ThreadId, Timestamp};
pub use facts::Answer;
pub use reconcile::confirms;
use serde_json::Value;

use crate::Offer;
use crate::expr::{Expr, Fault, Machine, Slot, Val};
use crate::request::{RequestPlan, Unbuildable};
use crate::tool::{BUILT_IN, NOW, Show, Stage, Tool};

const LONGEST_MESSAGE: usize = 2000;

/// Everything about a call that does not come from the model.
pub struct Context<'a> {
    pub action: ActionId,
    pub run: RunId,
    pub thread: &'a ThreadId,
    pub subject: Option<&'a Subject>,
    pub attributes: Option<&'a Raw>,
    pub history: &'a [PastCall],
    /// A result in the thread has tried to give the agent orders.
    pub is_suspect: bool,
    pub now: Timestamp,
}

/// One entry of `run.history`.
pub struct PastCall {
    pub id: ActionId,
    pub tool: Name,
    /// `None` once retention has erased them.
    pub arguments: Option<Raw>,
    pub status: Status,
    pub amount: Option<Money>,
    pub at: Timestamp,
}

pub struct Evaluation<'p> {
    offer: Offer<'p>,
    action: ActionId,
    run: RunId,
    thread: ThreadId,
    subject: Option<Subject>,
    arguments: Raw,
    machine: Machine<'p>,
    facts: facts::Progress,
    amount: Option<Money>,
    is_suspect: bool,
}

/// Why a read's result cannot be handed to the agent.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    NotJson,
    NotTheirs,
}

fn from_raw(raw: Option<&Raw>) -> Option<Val> {
    serde_json::from_str(raw?.get()).ok()
}

fn text(value: impl ToString) -> Val {
    value.to_string().into()
}

impl PastCall {
    fn to_val(&self) -> Val {
        Val::map([
            ("id", text(self.id)),
            ("tool", self.tool.as_str().into()),
            ("arguments", from_raw(self.arguments.as_ref()).unwrap_or_default()),
            ("status", self.status.as_str().into()),
            ("amount_minor", Val::Number(self.amount.map_or(0, |amount| amount.minor).into())),
            ("currency", self.amount.map(|amount| text(amount.currency)).unwrap_or_default()),
            ("at", Val::Time(self.at.into())),
        ])
    }
}

impl Context<'_> {
    fn run_val(&self) -> Val {
        Val::map([
            ("id", text(self.run)),
            ("thread", self.thread.name().into()),
            ("subject", self.subject.map(|subject| subject.as_str().into()).unwrap_or_default()),
            ("attributes", from_raw(self.attributes).unwrap_or_else(|| Val::map([]))),
            ("history", self.history.iter().map(PastCall::to_val).collect()),
        ])
    }
}

impl<'p> Offer<'p> {
    pub fn check_arguments(&self, arguments: &Value) -> Result<(), Denial> {
        let Some(fault) = self.tool.arguments.fault(arguments) else { return Ok(()) };
        Err(Denial::new(
            Code::InvalidArguments,
            Layer::Schema,
            format!("The arguments are not valid: {fault}."),
        ))
    }

    /// Begins to evaluate a call whose `arguments` are in canonical form and have passed the schema.
    pub fn evaluate(self, context: &Context<'_>, arguments: Raw) -> Evaluation<'p> {
        let built_in = [
            from_raw(Some(&arguments)).unwrap_or_default(),
            if self.tool.reads.run { context.run_val() } else { Val::Null },
            self.tenant.as_str().into(),
            Val::Time(context.now.into()),
            self.profile.settings.clone(),
        ];
        let named = self.tool.slots.iter().map(|(name, expr)| match expr {
            Some(expr) => Slot::Deferred(name, expr),
            None => Slot::Ready(Val::Null),
        });
        let slots = built_in.into_iter().map(Slot::Ready).chain(named).collect();
        Evaluation {
            offer: self,
            action: context.action,
            run: context.run,
            thread: context.thread.clone(),
            subject: context.subject.cloned(),
            arguments,
            machine: Machine::new(slots, Some(context.now.into()), self.profile.zone.clone()),
            facts: facts::Progress::default(),
            amount: None,
            is_suspect: context.is_suspect,
        }
    }

    /// Checks that a read's result is the subject's to see. Returns whom it identifies, if the tool does that.
    pub fn admit_result(
        &self,
        body: &[u8],
        subject: Option<&Subject>,
    ) -> Result<Option<Subject>, Unreadable> {
        let (owner, identifies) = (&self.tool.result_owner, &self.tool.identifies);
        if owner.is_none() && identifies.is_none() {
            return Ok(None);
        }
        let result: Val = serde_json::from_slice(body).map_err(|_| Unreadable::NotJson)?;
        // An empty list gives nothing away, but whatever stands beside an empty list in a record might.
        let is_empty_list = result.as_list().is_ok_and(<[Val]>::is_empty);
        let is_theirs = |count| count > 0 || is_empty_list;
        if owner.as_ref().is_some_and(|owner| !owner.count_owned(&result, subject).is_some_and(is_theirs)) {
            return Err(Unreadable::NotTheirs);
        }
        identifies.as_ref().map(|path| path.subject_in(&result).ok_or(Unreadable::NotTheirs)).transpose()
    }
}

fn unevaluable(what: &str, fault: &Fault) -> Denial {
    Denial::new(Code::RuleError, Layer::Rules, format!("The policy could not evaluate {what}: {fault}."))
}

fn shadowed<'p>(tool: &'p Tool, mut machine: Machine<'p>) -> Vec<Shadowed> {
    let broken = tool.shadows.iter().filter_map(|rule| {
        let would = match machine.run(&rule.require, &[]) {
            Ok(Val::Bool(true)) => return None,
            Ok(_) if rule.escalates => Would::Person,
            Ok(_) => Would::Deny,
            Err(_) => Would::Error,
        };
        Some(Shadowed { rule: rule.name.clone(), would })
    });
    broken.collect()
}

fn cut(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    message
}

impl Evaluation<'_> {
    /// The verdict, once no lookup is left or one has stopped the call.
    pub fn verdict(mut self, lookups: Result<(), Denial>) -> Verdict {
        // On a machine of their own, so that they use up nothing of what the real rules may cost.
        let trial = (lookups.is_ok() && !self.offer.tool.shadows.is_empty()).then(|| self.machine.clone());
        let planned = lookups.and_then(|()| self.plan());
        let shadowed = trial
            .filter(|_| planned.is_ok())
            .map(|trial| shadowed(self.offer.tool, trial))
            .unwrap_or_default();
        let hash = match &planned {
            Ok((_, hash)) => *hash,
            Err(_) => self.hash(&[], None),
        };
        Verdict {
            hash,
            facts: self.fetched_facts(),
            amount: self.amount,
            plan: planned.map(|(plan, _)| plan),
            shadowed,
            ruling: None,
        }
    }

    fn value(&mut self, what: &str, expr: &Expr) -> Result<Val, Denial> {
        let value = self.machine.run(expr, &[]);
        value
            .and_then(|value| self.machine.spend_on(&value).map(|()| value))
            .map_err(|fault| unevaluable(what, &fault))
    }

    fn plan(&mut self) -> Result<(Plan, Digest), Denial> {
        let tool = self.offer.tool;
        if tool.result_owner.is_some() && self.subject.is_none() {
            return Err(facts::no_subject());
        }
        if !(self.facts.is_tied || tool.is_tenant_wide || tool.result_owner.is_some() || tool.identifies()) {
            return Err(Denial::not_found());
        }
        let ruled = self.rules();
        let waiver = ruled
            .as_ref()
            .ok()
            .filter(|(escalated_by, _)| escalated_by.is_empty())
            .and_then(|_| self.waiver());
        self.turn_back_clock();
        // A denied action shows its amount too, but a rule's message is the more useful of the two refusals.
        let amount = self.amount();
        self.amount = amount.clone().unwrap_or_default();
        let (escalated_by, escalation) = ruled?;
        amount?;

        let action = if tool.reads.action { self.action_val(&self.action.to_string()) } else { Val::Null };
        let call = self.call(&tool.execute, &[action])?;
        let shown = self.shown()?;
        // The id differs between a dry run and the real call, and tells an approver nothing.
        let anonymous = tool
            .reads
            .action
            .then(|| self.call(&tool.execute, &[self.action_val("action-id")]))
            .transpose()?;
        let hash = self.hash(&shown, Some(&anonymous.as_ref().unwrap_or(&call).request));
        let by_subject = tool.approval.by_subject && escalated_by.is_empty();
        if by_subject && self.subject.is_none() && !tool.is_harmless() {
            return Err(facts::no_subject());
        }
        let plan = Plan {
            call,
            lookup: self.lookup()?,
            shown,
            rules: tool.rule_names.clone(),
            resource: self.resource()?,
            once: tool
                .once_per
                .as_ref()
                .map(|expr| {
                    self.key("`once_per`", &["once", if tool.requires_quote { "" } else { &tool.name }], expr)
                })
                .transpose()?,
            expires: tool.approval.expires.unwrap_or(self.offer.profile.limits.approval_expires),
            waiver,
            needs: Requirement {
                role: tool.approval.role.clone(),
                count: if by_subject { 1 } else { tool.approval.count },
                by_subject,
                escalated_by,
            },
            escalation,
        };
        Ok((plan, hash))
    }

    /// Rules see the present. What an approval covers is computed as of the proposal, which the action's id dates:
    /// a value that followed the clock would never match its own hash.
    fn turn_back_clock(&mut self) {
        let proposed_at = Timestamp::from(self.action).into();
        if self.machine.set_now(proposed_at) {
            self.machine.slots[NOW] = Slot::Ready(Val::Time(proposed_at));
            let tool = self.offer.tool;
            for (slot, (name, expr)) in self.machine.slots[BUILT_IN.len()..].iter_mut().zip(&tool.slots) {
                if let Some(expr) = expr {
                    *slot = Slot::Deferred(name, expr);
                }
            }
        }
    }

    /// The names and messages of the rules that ask for a person.
    fn rules(&mut self) -> Result<(Vec<Name>, Option<String>), Denial> {
        let (mut names, mut messages) = (Vec::new(), Vec::new());
        for rule in &self.offer.tool.rules {
            let denial = match self.machine.run(&rule.require, &[]) {
                Ok(Val::Bool(true)) => continue,
                Ok(_) => Denial::new(
                    Code::Rule,
                    Layer::Rules,
                    cut(rule.message.render_leniently(&mut self.machine)),
                ),
                Err(fault) => unevaluable(&format!("the rule `{}`", rule.name), &fault),
            };
            if !rule.escalates || denial.code == Code::RuleError {
                return Err(Denial { rule: Some(rule.name.clone()), ..denial });
            }
            names.push(rule.name.clone());
            messages.push(denial.message);
        }
        if self.is_suspect && !self.offer.tool.is_harmless() {
            names.push("screened-result".into());
            messages.push("A result earlier in this conversation tried to give the agent orders.".into());
        }
        Ok((names, (!messages.is_empty()).then(|| messages.join(" "))))
    }

    fn amount(&mut self) -> Result<Option<Money>, Denial> {
        let Some(amount) = &self.offer.tool.amount else { return Ok(None) };
        let (value, code) =
            (self.value("the amount", &amount.value)?, self.value("the currency", &amount.currency)?);
        let convert = if amount.is_major { Money::from_major } else { Money::from_minor };
        let money = value.to_number().and_then(|value| {
            code.as_text()?
                .parse()
                .and_then(|currency| convert(value, currency))
                .map_err(|error| Fault(error.to_string()))
        });
        money.map(Some).map_err(|fault| unevaluable("the amount", &fault))
    }

    fn shown(&mut self) -> Result<Vec<Shown>, Denial> {
        let tool = self.offer.tool;
        let show = |Show { label, value: expr, from_model }: &Show| {
            let value =
                serde_json::to_value(self.value(&format!("`show.{label}`"), expr)?).unwrap_or_default();
            Ok(Shown { label: label.clone(), value, from_model: *from_model })
        };
        tool.approval.show.iter().map(show).collect()
    }

    /// A condition that cannot be evaluated waives nothing, so a person decides.
    fn waiver(&mut self) -> Option<Waiver> {
        if self.offer.tool.is_harmless() {
            return Some(Waiver::Harmless);
        }
        let tool = self.offer.tool;
        let exception =
            tool.exception.as_ref().filter(|own| self.machine.run(&own.when, &[]) == Ok(Val::Bool(true)));
        let exception = exception.map(|exception| Waiver::Exception(exception.allowance.clone()));
        exception.or(tool.criteria.as_ref().map(|_| Waiver::Judges))
    }

    fn resource(&mut self) -> Result<Option<Digest>, Denial> {
        // A draft is no write to the real thing, so drafts are counted apart.
        let family = match self.offer.tool.effect {
            Effect::Read => return Ok(None),
            Effect::Draft => "draft",
            Effect::Reversible | Effect::Irreversible => "resource",
        };
        match &self.offer.tool.resource {
            Some(expr) => self.key("`resource`", &[family], expr).map(Some),
            None => Ok(Some(match &self.subject {
                Some(subject) => self.mark([family, subject.as_str()]),
                None => self.mark(["thread", family, self.thread.as_str()]),
            })),
        }
    }

    /// A digest of the expression's value. The number 7 and the string "7" name the same thing.
    fn key(&mut self, what: &str, family: &[&str], expr: &Expr) -> Result<Digest, Denial> {
        let value = self.value(what, expr)?;
        let parts = value.as_list().unwrap_or(std::slice::from_ref(&value)).iter().map(Val::scalar_text);
        let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|fault| unevaluable(what, &fault))?;
        Ok(self.mark(family.iter().copied().chain(parts.iter().map(Name::as_str))))
    }

    /// What was done in the stage `mock` must not count as done once the tool is live.
    fn mark<'t>(&self, parts: impl IntoIterator<Item = &'t str>) -> Digest {
        let stage = (self.offer.tool.stage == Stage::Mock).then_some("mock");
        Digest::of_parts(&stage.into_iter().chain(parts).collect::<Vec<_>>())
    }

    fn action_val(&self, id: &str) -> Val {
        Val::map([("id", id.into()), ("tool", self.offer.tool.name.as_str().into())])
    }

    fn call(&mut self, plan: &RequestPlan, locals: &[Val]) -> Result<Call, Denial> {
        let request = plan.build(&mut self.machine, locals, &self.arguments, self.amount).map_err(
            |error| match error {
                Unbuildable::Fault(fault) => unevaluable("a request", &fault),
                Unbuildable::Refused(message) => Denial::new(Code::InvalidArguments, Layer::Rules, message),
                Unbuildable::BadValue(name) => {
                    let message = format!(
                        "A value (`{name}`) is empty, too long, or has `.` or `..` as a path segment."
                    );
                    Denial::new(Code::InvalidArguments, Layer::Schema, message)
                }
            },
        )?;
        let endpoint = self.offer.policy.endpoint(plan.backend, self.offer.profile, self.offer.tenant);
        Ok(Call { backend: endpoint.name.clone(), identity: endpoint.identity, request })
    }

    /// The named values as one JSON object.
    fn snapshot<'n>(&mut self, slots: impl Iterator<Item = (&'n str, usize)>) -> Result<Raw, Fault> {
        let values = slots
            .map(|(name, slot)| Ok((name.into(), self.machine.slot(slot)?)))
            .collect::<Result<_, Fault>>()?;
        json::raw(&Val::Map(Arc::new(values))).map_err(|_| Fault::overflow())
    }
}
