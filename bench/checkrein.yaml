# The benchmark's policy. Every setting is the default, apart from the raised limits.
version: 1

limits:
  run: { tool_calls: 1_000_000_000, model_calls: 1_000_000_000, spend: 1000000 USD, active_time: 24h }
  pending: 1_000_000
  tenant_day: { spend: 100000000 USD }

# The mock does not look into a request, so its two answers have an address each.
providers:
  plain: { type: openai, url: "${MOCK_URL}/plain/v1", key: benchmark-credential }
  streamed: { type: openai, url: "${MOCK_URL}/streamed/v1", key: benchmark-credential }

models:
  plain: { provider: plain, price: { input: 1 USD, output: 5 USD } }
  streamed: { provider: streamed, price: { input: 1 USD, output: 5 USD } }

backends:
  shop:
    type: http
    url: ${MOCK_URL}
    headers:
      Authorization: Bearer benchmark-credential
    idempotent: true
    caps:
      - { max: 1000 USD, per: call }
      - { max: 1000000000 USD, per: day }
  payments:
    type: mcp
    command: [python3, mcp_server.py]
    pins: payments.pins.json
    tenants: bench

defaults:
  credit | refund:
    arguments:
      required: [payment_id, amount_minor]
      properties:
        payment_id: { type: string, maxLength: 64 }
        amount_minor: { type: integer, minimum: 1 }
    amount: { minor: args.amount_minor, currency: USD }
    rules:
      - name: within-limit
        require: args.amount_minor <= 5000
        message: At most 50 USD.
    approval: { role: finance }
    execute: { backend: shop, post: "/tenants/{tenant}/refunds" }

tools:
  get_payment:
    effect: read
    arguments:
      required: [payment_id]
      properties:
        payment_id: { type: string, maxLength: 64 }
    execute: { backend: shop, get: "/tenants/{tenant}/payments/{args.payment_id}", owner: customer_id }

  find_payment:
    effect: read
    execute: { backend: payments, call: find_payment, owner: customer_id }

  credit: # decided without a lookup
    scope: tenant

  refund:
    facts:
      payment: { backend: shop, get: "/tenants/{tenant}/payments/{args.payment_id}", owner: customer_id }
    rules:
      - name: within-balance
        require: args.amount_minor <= payment.amount_minor - payment.refunded_minor
    resource: payment.id
    reconcile: { backend: shop, get: "/tenants/{tenant}/refunds/{action.id}" }

  voucher: # the six rules of decisions.rego, decided without a lookup
    scope: tenant
    arguments:
      required: [customer_id, order_id, currency, reason, quantities, amount_minor]
      properties:
        customer_id: { type: string, maxLength: 64 }
        order_id: { type: string, maxLength: 64 }
        currency: { type: string, maxLength: 3 }
        reason: { type: string, maxLength: 64 }
        quantities: { type: array, maxItems: 100, items: { type: integer } }
        amount_minor: { type: integer, minimum: 1 }
    rules:
      - name: own-account
        require: args.customer_id == run.subject
      - name: known-currency
        require: args.currency in ['USD', 'EUR', 'GBP']
      - name: known-reason
        require: args.reason in ['damaged', 'late', 'missing']
      - name: shop-order
        require: args.order_id.startsWith('order-')
      - name: few-items
        require: size(args.quantities) <= 5 && args.quantities.all(quantity, quantity <= 10)
      - name: voucher-limit
        require: args.amount_minor <= 5000
    amount: { minor: args.amount_minor, currency: USD }
    approval: { role: finance }
    execute: { backend: shop, post: "/tenants/{tenant}/vouchers" }
