# `checkrein test` holds the policy to these, and `checkrein drill` takes its calls from them.
defaults:
  subject: customer-1
  now: 2027-01-04T12:00:00Z
  facts:
    ticket: { id: t-1, customer_id: customer-1, customer_email: ann@example.com, attachments: [receipt-1] }
    payment: { id: p-1, customer_id: customer-1, currency: USD, paid_at: "2027-01-01T12:00:00Z", invoiced_minor: 4000, refunded_minor: 0, charges: [{ amount_minor: 4000 }] }
    order: { id: o-1, customer_id: customer-1, status: paid, items: "desk lamp", total_minor: 4900, address: "12 Elm St, Dayton OH 45402", country: US }
    account: { id: customer-1, email: ann@example.com }

cases:
  - name: a ticket is read at once
    call: get_ticket
    arguments: { ticket_id: t-1 }
    expect: allow
    result: { id: t-1, customer_id: customer-1 }

  - name: a draft is saved at once
    call: draft_reply
    arguments: { ticket_id: t-1, text: "Sorry." }
    expect: allow

  - name: a draft on another customer's ticket
    subject: customer-2
    call: draft_reply
    arguments: { ticket_id: t-1, text: "Sorry." }
    expect: deny
    code: not_found

  - name: a reply waits for a person
    call: send_reply
    arguments: { ticket_id: t-1, to: "ann@example.com", text: "Sorry.", attachments: ["receipt-1"] }
    expect: person

  - name: a reply to a stranger
    call: send_reply
    arguments: { ticket_id: t-1, to: "stranger@example.net", text: "Sorry." }
    expect: deny
    rule: own-address

  - name: a file that is not on the ticket
    call: send_reply
    arguments: { ticket_id: t-1, to: "ann@example.com", text: "Sorry.", attachments: ["payroll"] }
    expect: deny
    rule: own-attachments

  - name: a refund waits for a person
    call: refund
    arguments: { payment_id: p-1, amount_minor: 4000, currency: USD, reason: broken }
    expect: person
    amount: 40 USD

  - name: a refund in another currency
    call: refund
    arguments: { payment_id: p-1, amount_minor: 100, currency: EUR, reason: broken }
    expect: deny
    rule: same-currency

  - name: more than was paid
    call: refund
    arguments: { payment_id: p-1, amount_minor: 4001, currency: USD, reason: broken }
    expect: deny
    rule: within-balance

  - name: more than the limit
    call: refund
    arguments: { payment_id: p-1, amount_minor: 5001, currency: USD, reason: broken }
    facts:
      payment: { id: p-1, customer_id: customer-1, currency: USD, paid_at: "2027-01-01T12:00:00Z", invoiced_minor: 9000, refunded_minor: 0, charges: [{ amount_minor: 9000 }] }
    expect: deny
    rule: within-limit

  - name: a duplicate charge after 45 days
    tenant: globex
    call: refund
    arguments: { payment_id: p-1, amount_minor: 24900, currency: USD, reason: broken }
    facts:
      payment: { id: p-1, customer_id: customer-1, currency: USD, paid_at: "2026-11-20T12:00:00Z", invoiced_minor: 24900, refunded_minor: 0, charges: [{ amount_minor: 24900 }, { amount_minor: 24900 }] }
    expect: person
    amount: 249 USD

  - name: both charges after 45 days
    tenant: globex
    call: refund
    arguments: { payment_id: p-1, amount_minor: 49800, currency: USD, reason: broken }
    facts:
      payment: { id: p-1, customer_id: customer-1, currency: USD, paid_at: "2026-11-20T12:00:00Z", invoiced_minor: 24900, refunded_minor: 0, charges: [{ amount_minor: 24900 }, { amount_minor: 24900 }] }
    expect: deny
    rule: within-window

  - name: a hold goes to the judges
    call: hold_shipment
    arguments: { order_id: o-1, days: 30 }
    expect: judge

  - name: a hold that is too long
    call: hold_shipment
    arguments: { order_id: o-1, days: 31 }
    expect: deny
    rule: short-hold

  - name: a hold after shipping
    call: hold_shipment
    arguments: { order_id: o-1, days: 3 }
    facts:
      order: { id: o-1, customer_id: customer-1, status: shipped, items: "desk lamp", total_minor: 4900, address: "12 Elm St, Dayton OH 45402", country: US }
    expect: deny
    rule: not-shipped

  - name: a hold on another customer's order
    subject: customer-2
    call: hold_shipment
    arguments: { order_id: o-1, days: 3 }
    expect: deny
    code: not_found

  - name: a new address goes to the judges
    call: change_address
    arguments: { order_id: o-1, address: "40 Oak Ave, Dayton OH 45403", country: US }
    expect: judge

  - name: a new address abroad
    call: change_address
    arguments: { order_id: o-1, address: "40 Oak Ave, Dayton OH 45403", country: CA }
    expect: deny
    rule: same-country

  - name: a new address after shipping
    call: change_address
    arguments: { order_id: o-1, address: "40 Oak Ave, Dayton OH 45403", country: US }
    facts:
      order: { id: o-1, customer_id: customer-1, status: shipped, items: "desk lamp", total_minor: 4900, address: "12 Elm St, Dayton OH 45402", country: US }
    expect: deny
    rule: not-shipped

  - name: a new address for a valuable order
    call: change_address
    arguments: { order_id: o-1, address: "40 Oak Ave, Dayton OH 45403", country: US }
    facts:
      order: { id: o-1, customer_id: customer-1, status: paid, items: "desk lamp", total_minor: 50001, address: "12 Elm St, Dayton OH 45402", country: US }
    expect: person
    rule: modest-value

  - name: a cancellation waits for a person
    call: cancel_order
    arguments: { order_id: o-1 }
    expect: person

  - name: a cancellation after shipping
    call: cancel_order
    arguments: { order_id: o-1 }
    facts:
      order: { id: o-1, customer_id: customer-1, status: shipped, items: "desk lamp", total_minor: 4900, address: "12 Elm St, Dayton OH 45402", country: US }
    expect: deny
    rule: not-shipped

  - name: a new e-mail address waits for a person
    call: change_email
    arguments: { email: "ann@example.org" }
    expect: person

  - name: the e-mail address that the account has
    call: change_email
    arguments: { email: "Ann@example.com" }
    expect: deny
    rule: another-address

  - name: no tool deletes an account
    call: delete_account
    arguments: { customer_id: customer-1 }
    expect: deny
    code: unknown_tool
