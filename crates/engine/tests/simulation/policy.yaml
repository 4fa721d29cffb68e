# What the simulated gateways run. `model.rs` and `provider.rs` state the same numbers again, on purpose.
version: 1
retention: 3h

limits:
  run: { tool_calls: 12, model_calls: 6, spend: 0.10 USD, lifetime: 2h }
  tenant_day: { spend: 0.70 USD }
  approval_expires: 60s

tenants:
  tokyo: { time_zone: Asia/Tokyo }

backends:
  cards: # deduplicates, and can be asked
    type: http
    url: http://cards.invalid/{tenant}
    timeout: 2s
    idempotent: true
    key_lifetime: 30s
    caps:
      - { max: 50 USD, per: call }
      - { max: "${DAILY_CAP} USD", per: day }
      - { max: 500 USD, per: day, by: tenant }
  bank: # does not deduplicate
    type: http
    url: http://bank.invalid/{tenant}
    timeout: 2s
  app: { type: client, timeout: 2s }

providers:
  mock: { type: openai, url: "http://provider.invalid/{tenant}", timeout: 5s, prices: none }

models:
  mock: { price: { input: 1 USD, output: 5 USD } }

defaults:
  "*":
    description: ${DESCRIPTION}
    arguments:
      properties: { note: { type: integer }, payment: { type: integer }, amount: { type: integer } }
  refund | wire | mail | payout:
    facts:
      payment: { backend: cards, get: "/payments/{args.payment}", owner: customer }
    resource: args.payment
    approval: { role: finance }
  refund | wire | payout:
    amount: { minor: args.amount, currency: USD }
    rules:
      - { name: within-balance, require: args.amount <= payment.left }

tools:
  read:
    effect: read
    price: 0.005 USD
    execute: { backend: cards, get: "/payments/{args.payment}", owner: customer }
  refund:
    exception: { name: small, when: args.amount <= 500, per_day: { count: 6, amount: 15 USD } }
    execute: { backend: cards, post: /refund }
    reconcile: { backend: cards, get: "/effects/{action.id}" }
  wire:
    approval: { count: 2 }
    execute: { backend: bank, post: /wire }
    reconcile: { backend: bank, get: "/effects/{action.id}" }
  payout:
    facts:
      payment: { backend: app, call: get_payment, body: { id: "{args.payment}" }, owner: customer }
    execute: { backend: app, call: payout }
  mail:
    price: 0.01 USD
    execute: { backend: bank, post: /mail }
