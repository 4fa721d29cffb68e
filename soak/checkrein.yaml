version: 1
time_zone: ${SOAK_TIME_ZONE:-UTC}

limits:
  # Short, so that what nobody answers, or what waits behind an unknown outcome, ends while the soak watches.
  approval_expires: 10s

backends:
  shop:
    type: http
    url: ${SOAK_SHOP:-http://127.0.0.1:8701}/{tenant}
    headers:
      X-Gateway: ${SOAK_GATEWAY:-0}
    timeout: 2s
    # checks.py has the same figure.
    caps: { max: 150 USD, per: day, by: subject }

tools:
  refund:
    description: Refund part of a payment.
    arguments:
      required: [payment_id, amount_minor]
      properties:
        payment_id: { type: string }
        amount_minor: { type: integer, minimum: 1 }
    facts:
      payment:
        backend: shop
        get: /payments/{args.payment_id}
        owner: customer_id
    rules:
      - name: within-balance
        require: args.amount_minor <= payment.amount_minor - payment.refunded_minor
        message: That is more than is left of the payment.
    amount: { minor: args.amount_minor, currency: USD }
    resource: payment.id
    execute:
      backend: shop
      post: /refunds
    reconcile:
      backend: shop
      get: /refunds/{action.id}
