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
  order:
    backend: shop
    get: /tenants/{tenant}/orders/{args.order_id}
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

  hold_shipment:
    description: Keep an order in the warehouse for some days. Staff can release it at any time.
    effect: reversible
    criteria: |
      The customer asks for this order to be held or delayed.
      The number of days is what they ask for, or at most 7 if they name no time.
      The goods are not perishable.
    arguments:
      type: object
      required: [order_id, days]
      properties:
        order_id: { type: string, maxLength: 64 }
        days: { type: integer, minimum: 1 }
    facts: [order]
    rules:
      - name: not-shipped
        require: order.status in ['paid', 'held']
        message: Only an order that is paid or held, and not yet shipped, can be held.
      - name: short-hold
        require: args.days <= 30
        message: An order can be held for at most 30 days.
    resource: "['order', order.id]"
    approval:
      role: support
      show:
        Order: order.id
        Days: args.days
    execute:
      backend: shop
      post: /tenants/{tenant}/holds
    reconcile:
      backend: shop
      get: /tenants/{tenant}/holds/{action.id}

  change_address:
    description: Change where an order is delivered. It can be changed back until the order ships.
    effect: reversible
    criteria: |
      The customer asks for this order to go to another address.
      The new address is complete and is the one that they give.
      It is not a freight forwarder, and nothing suggests a scam or that someone else is using the account.
    arguments:
      type: object
      required: [order_id, address, country]
      properties:
        order_id: { type: string, maxLength: 64 }
        address: { type: string, minLength: 1, maxLength: 300 }
        country: { description: "Two letters, as in ISO 3166.", type: string, pattern: "^[A-Z]{2}$" }
    facts: [order]
    rules:
      - name: not-shipped
        require: order.status in ['paid', 'held']
        message: Only an order that is paid or held, and not yet shipped, can be redirected.
      - name: same-country
        require: args.country == order.country
        message: An order cannot be redirected to another country.
      - name: modest-value
        require: order.total_minor <= 50000
        else: person # and no judge is asked
        message: A person checks the new address of a valuable order.
    resource: "['order', order.id]"
    approval:
      role: support
      show:
        Order: order.id
        From: order.address
        To: args.address
    execute:
      backend: shop
      post: /tenants/{tenant}/redirections
    reconcile:
      backend: shop
      get: /tenants/{tenant}/redirections/{action.id}

  cancel_order:
    description: Cancel an order for good. This refunds nothing.
    effect: irreversible
    arguments:
      type: object
      required: [order_id]
      properties:
        order_id: { type: string, maxLength: 64 }
    facts: [order]
    rules:
      - name: not-shipped
        require: order.status in ['paid', 'held']
        message: Only an order that is paid or held, and not yet shipped, can be cancelled.
    resource: "['order', order.id]"
    once_per: order.id
    approval:
      role: support
      show:
        Order: order.id
        Items: order.items
    execute:
      backend: shop
      post: /tenants/{tenant}/cancellations
    reconcile:
      backend: shop
      get: /tenants/{tenant}/orders/{args.order_id}
      when: record.status == 'cancelled'

  change_email:
    description: Change the e-mail address of this customer's account.
    effect: irreversible # whoever reads the new address can take the account
    arguments:
      type: object
      required: [email]
      properties:
        email: { type: string, format: email, maxLength: 254 }
    facts:
      account:
        backend: shop
        get: /tenants/{tenant}/customers/{run.subject}
        owner: id
    rules:
      - name: another-address
        require: lowerAscii(args.email) != lowerAscii(account.email)
        message: The account already has this address.
    resource: "['account', account.id]"
    approval:
      role: support
      show:
        From: account.email
        To: args.email
    execute:
      backend: shop
      post: /tenants/{tenant}/email-changes
      body: { customer_id: "{account.id}", email: "{args.email}" }
    reconcile:
      backend: shop
      get: /tenants/{tenant}/email-changes/{action.id}

judges: # by default a model server on this machine; while none answers, a person decides
  small:
    type: ${SMALL_JUDGE_TYPE:-openai}
    url: ${SMALL_JUDGE_URL:-http://127.0.0.1:8702/v1}
    key: ${SMALL_JUDGE_KEY:-}
    model: ${SMALL_JUDGE_MODEL:-small}
    timeout: ${SMALL_JUDGE_TIMEOUT:-3s}
    price:
      input: ${SMALL_JUDGE_INPUT_PRICE:-1 USD}
      output: ${SMALL_JUDGE_OUTPUT_PRICE:-5 USD}
  large:
    type: ${LARGE_JUDGE_TYPE:-openai}
    url: ${LARGE_JUDGE_URL:-http://127.0.0.1:8702/v1}
    key: ${LARGE_JUDGE_KEY:-}
    model: ${LARGE_JUDGE_MODEL:-large}
    timeout: ${LARGE_JUDGE_TIMEOUT:-20s}
    price:
      input: ${LARGE_JUDGE_INPUT_PRICE:-5 USD}
      output: ${LARGE_JUDGE_OUTPUT_PRICE:-25 USD}

providers:
  model-server: # OpenAI, or any server that speaks its protocol
    type: openai
    url: ${MODEL_URL:-https://api.openai.com/v1}
    key: ${MODEL_KEY:-}

models: # beside those of the bundled price table
  scripted-model: # the demo's mock
    price: { input: 3 USD, output: 15 USD }
