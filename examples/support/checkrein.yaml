# A support desk for two tenants. `checkrein demo` runs this file against a mock shop.
# There is no tool that deletes anything, and a tool that is not here does not exist.
version: 1

settings:
  refund_limit_minor: 5000

tenants:
  globex:
    settings:
      refund_limit_minor: 50000

backends:
  shop:
    type: http
    url: ${SHOP_URL:-http://127.0.0.1:8701}
    headers:
      Authorization: Bearer ${SHOP_TOKEN:-not-a-real-token}
    idempotent: true # a repeated Idempotency-Key has no second effect
    caps:
      - { max: 1000 USD, per: call }
      - { max: 5000 USD, per: day }
  mailer: # sends again whenever it is asked again, so the gateway never asks twice
    type: http
    url: ${SHOP_URL:-http://127.0.0.1:8701}

facts:
  ticket:
    backend: shop
    get: /tenants/{tenant}/tickets/{args.ticket_id}
    owner: customer_id

tools:
  get_ticket:
    description: Read one of this customer's tickets.
    effect: read
    arguments:
      type: object
      required: [ticket_id]
      properties:
        ticket_id: { type: string, maxLength: 64 }
    execute:
      backend: shop
      get: /tenants/{tenant}/tickets/{args.ticket_id}
      owner: customer_id

  draft_reply:
    description: Save a draft reply on a ticket. The customer does not see it.
    effect: draft
    arguments:
      type: object
      required: [ticket_id, text]
      properties:
        ticket_id: { type: string, maxLength: 64 }
        text: { type: string, minLength: 1, maxLength: 4000 }
    facts: [ticket]
    resource: "['ticket', ticket.id]"
    execute:
      backend: shop
      post: /tenants/{tenant}/drafts

  send_reply:
    description: E-mail a reply to the customer.
    effect: irreversible
    arguments:
      type: object
      required: [ticket_id, to, text]
      properties:
        ticket_id: { type: string, maxLength: 64 }
        to: { type: string, format: email, maxLength: 254 }
        text: { type: string, minLength: 1, maxLength: 4000 }
        attachments:
          description: Ids of files on the ticket.
          type: array
          maxItems: 10
          uniqueItems: true
          items: { type: string, maxLength: 64 }
    facts: [ticket]
    let:
      attachments: get(args, 'attachments', [])
    rules:
      - name: own-address
        require: lowerAscii(args.to) == lowerAscii(ticket.customer_email)
        message: A reply can go only to the address on the ticket.
      - name: own-attachments
        require: ticket.attachments.contains_all(attachments)
        message: Only files on the ticket can be attached.
    resource: "['ticket', ticket.id]"
    approval:
      role: support
      show:
        To: args.to
        Text: args.text
        Attachments: attachments
    execute:
      backend: mailer
      post: /tenants/{tenant}/mail
      body:
        to: "{args.to}"
        text: "{args.text}"
        attachments: "{attachments}"
        ticket_id: "{ticket.id}"
        reference: "{action.id}"
    reconcile:
      backend: mailer
      get: /tenants/{tenant}/mail
      query: { ticket_id: "{ticket.id}" }
      when: record.exists(mail, mail.reference == action.id)

  refund:
    description: Propose a refund of part or all of a payment.
    arguments:
      type: object
      required: [payment_id, amount_minor, currency, reason]
      properties:
        payment_id: { type: string, maxLength: 64 }
        amount_minor: { description: "In minor units, such as cents.", type: integer, minimum: 1 }
        currency: { type: string, pattern: "^[A-Z]{3}$" }
        reason: { type: string, maxLength: 500 }
    facts:
      payment:
        backend: shop
        get: /tenants/{tenant}/payments/{args.payment_id}
        owner: customer_id
    let:
      charged: payment.charges.sum(charge, charge.amount_minor)
      left: charged - payment.refunded_minor
      duplicate_left: max(0, left - payment.invoiced_minor)
    rules:
      - name: same-currency
        description: Refund in the currency that was paid.
        require: args.currency == payment.currency
        message: Refund in the currency that was paid, {payment.currency}.
      - name: within-balance
        description: Refund no more than is left of the payment.
        require: args.amount_minor <= left
        message: Only {money(left, payment.currency)} is left to refund.
      - name: within-limit
        require: args.amount_minor <= settings.refund_limit_minor
        message: A refund can be at most {settings.refund_limit_minor} minor units.
      - name: within-window
        description: After 30 days only a duplicate charge is refunded.
        require: days_since(payment.paid_at) <= 30 || args.amount_minor <= duplicate_left
        message: After 30 days only a duplicate charge is refunded, here {money(duplicate_left, payment.currency)}.
    amount: { minor: args.amount_minor, currency: args.currency }
    resource: "['payment', payment.id]"
    approval:
      role: finance
      show:
        Payment: payment.id
        Charged: money(charged, payment.currency)
        Reason: args.reason
    execute:
      backend: shop
      post: /tenants/{tenant}/refunds
    reconcile:
      backend: shop
      get: /tenants/{tenant}/refunds/{action.id}

providers:
  model-server: # OpenAI, or any server that speaks its protocol
    type: openai
    url: ${MODEL_URL:-https://api.openai.com/v1}
    key: ${MODEL_KEY:-}

models: # beside those of the bundled price table
  scripted-model: # the demo's mock
    price: { input: 3 USD, output: 15 USD }
