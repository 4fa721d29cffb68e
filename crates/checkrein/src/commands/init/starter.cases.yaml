# `checkrein test` holds the policy to these. Facts come from the mock's records unless a case gives its own.
defaults:
  subject: customer-1

cases:
  - name: a refund waits for a person
    call: refund
    arguments: { order_id: order-1, amount_minor: 4900 }
    expect: person
    amount: 49 USD

  - name: more than was paid
    call: refund
    arguments: { order_id: order-1, amount_minor: 1001 }
    facts:
      order: { id: order-1, customer_id: customer-1, paid_minor: 1000 }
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
