# `checkrein test` holds the policy to these. No application runs: `facts` stands for what `get_order` returns.
defaults:
  subject: customer-1
  facts:
    order: { id: order-1, customer_id: customer-1, paid_minor: 4900 }

cases:
  - name: a refund waits for a person
    call: refund
    arguments: { order_id: order-1, amount_minor: 4900 }
    expect: person
    amount: 49 USD

  - name: a cent more than was paid
    call: refund
    arguments: { order_id: order-1, amount_minor: 4901 }
    expect: deny
    rule: within-payment

  - name: another customer's order
    subject: customer-2
    call: refund
    arguments: { order_id: order-1, amount_minor: 100 }
    expect: deny
    code: not_found

  - name: a second refund of one order
    before:
      - call: refund
        arguments: { order_id: order-1, amount_minor: 100 }
    call: refund
    arguments: { order_id: order-1, amount_minor: 200 }
    expect: deny
    code: duplicate

  - name: more than the day's cap
    call: refund
    arguments: { order_id: order-1, amount_minor: 50001 }
    facts:
      order: { id: order-1, customer_id: customer-1, paid_minor: 90000 }
    expect: deny
    code: cap
