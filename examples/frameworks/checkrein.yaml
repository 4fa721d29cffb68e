version: 1

backends:
  # The application runs the functions itself, each time with the gateway's leave.
  app:
    type: client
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
        backend: app
        call: get_order
        body: { order_id: "{args.order_id}" }
        owner: customer_id
    rules:
      - name: within-payment
        require: args.amount_minor <= order.paid_minor
        message: At most {money(order.paid_minor, 'USD')} can be refunded.
    amount: { minor: args.amount_minor, currency: USD }
    resource: "['order', order.id]"
    once_per: order.id
    approval: { role: approver }
    execute: { backend: app, call: refund }
