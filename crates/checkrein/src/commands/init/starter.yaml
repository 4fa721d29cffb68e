version: 1

backends:
  # A mock: it answers from `records` and changes nothing. For your own service, use `type: http` with a `url`.
  shop:
    type: mock
    records:
      /orders/order-1: { id: order-1, customer_id: customer-1, paid_minor: 4900 }
    caps: { max: 500 USD, per: day }

tools:
  refund:
    description: Refund part or all of an order.
    arguments:
      required: [order_id, amount_minor]
      properties:
        order_id: { type: string }
        amount_minor: { type: integer, minimum: 1 }
    facts:
      order:
        backend: shop
        get: /orders/{args.order_id}
        owner: customer_id
    rules:
      - name: within-payment
        require: args.amount_minor <= order.paid_minor
        message: At most {money(order.paid_minor, 'USD')} can be refunded.
    amount: { minor: args.amount_minor, currency: USD }
    once_per: order.id
    approval: { role: finance }
    execute: { backend: shop, post: /refunds }
