# The support desk of a shop whose backend checks nothing: every business rule is in this file.
# A call is denied by the first rule that it breaks. A change that breaks none waits for a person.
version: 1

limits:
  run: { tool_calls: 100 } # one run is a whole conversation

conversation: {} # a reply may state only the `figures` and `amount` of its own conversation's calls

backends:
  shop:
    type: http
    url: ${SHOP_URL:-http://127.0.0.1:8702}/tenants/{tenant}
    idempotent: true
    caps: # above any honest refund: they bound the harm that a careless approver can do
      - { max: 30000 USD, per: call }
      - { max: 60000 USD, per: day, by: subject }
      - { max: 500000 USD, per: day, by: tenant }

facts:
  order:
    backend: shop
    get: /orders/{args.order_id}
    owner: user_id
  customer:
    backend: shop
    get: /users/{run.subject}
    owner: user_id
  new_items:
    backend: shop
    for_each: args.new_item_ids
    as: id
    get: /items/{id}
    optional: true # so that a rule can say which id is unknown

let:
  old_items: args.item_ids.map(id, order.items.find(item, item.item_id == id))
  old_price: old_items.sum(item, item.price)
  price_difference: new_items.sum(item, item.price) - old_price
  original_payment: first(order.payment_history)
  method: get(customer.payment_methods, args.payment_method_id)
  is_gift_card: method.source == 'gift_card'
  new_address: "[args.address1, args.address2, args.city, args.state, args.zip, args.country].filter(part, part != '').join(', ')"

rules:
  - name: customer-identified
    require: run.subject != null
    message: Identify the customer first, by e-mail address or by name and zip code.

  - name: items-not-yet-modified
    require: order.status != 'pending (item modified)'
    message: Once an order's items have been modified, it can be neither changed nor cancelled.
  - name: order-pending
    description: Only a pending order can be changed or cancelled.
    require: order.status == 'pending'
    message: Only a pending order can be changed or cancelled. This one is '{order.status}'.
  - name: order-delivered
    description: Only a delivered order can be returned or exchanged, and only once.
    require: order.status == 'delivered'
    message: Only a delivered order can be returned or exchanged, and only once. This one is '{order.status}'.

  - name: items-in-order
    description: List only items of this order, each at most as often as it was bought.
    require: order.items.map(item, item.item_id).contains_all(args.item_ids) # counts repeats
    message: >-
      List only items of this order, each at most as often as it was bought.
      It holds {order.items.map(item, item.item_id).join(', ')}.
  - name: one-new-item-each
    require: size(args.new_item_ids) == size(args.item_ids)
    message: Give exactly one new item for each old one, in the same position.
  - name: new-items-exist
    description: Each new item must be in the catalogue.
    require: new_items.all(item, item != null)
    message: >-
      Each new item must be in the catalogue.
      Not found: {args.new_item_ids.filter(i, id, new_items[i] == null).join(', ')}.
  - name: same-product
    require: new_items.all(i, item, item.product_id == old_items[i].product_id)
    message: An item can be replaced only by a variant of the same product.
  - name: different-variant
    require: new_items.all(i, item, item.item_id != old_items[i].item_id)
    message: Each new item must differ from the one it replaces. Leave out the items that stay as they are.
  - name: new-items-available
    description: Each new item must be in stock.
    require: new_items.all(item, item.available)
    message: >-
      Each new item must be in stock.
      Sold out: {new_items.filter(item, !item.available).map(item, item.item_id).join(', ')}.

  - name: own-payment-method
    description: Use a payment method from the customer's profile.
    require: method != null
    message: Use a payment method from the customer's profile, one of {keys(customer.payment_methods).join(', ')}.
  - name: gift-card-covers-difference
    description: A gift card must cover the price difference.
    require: "!is_gift_card || method.balance >= price_difference"
    message: A gift card must cover the price difference. It holds {method.balance} USD of the {price_difference} needed.

defaults:
  "*":
    execute: { backend: shop }

  find_user_id_*:
    effect: read
    # The shop asks for no proof: whoever knows an e-mail address, or a name and zip code, is that customer.
    # The first customer found stays the conversation's only one.
    identifies: { subject: user_id, unverified: true }

  get_product_details|get_item_details|list_all_product_types:
    effect: read
    scope: tenant
    rules: [customer-identified]

  cancel_*|modify_*|return_*|exchange_*:
    effect: irreversible
    repeatable: true # a second, identical call meets the rules, which tell the agent the order's new status
    approval: { role: support }
    execute: { post: "/changes/{action.tool}" }
    reconcile: { backend: shop, get: "/receipts/{action.id}" }

  "*_pending_order*|*_delivered_order*":
    facts: [order]
    resource: "['order', order.order_id]"

  get_order_details|*_pending_order*|*_delivered_order*: # each answers with the order
    figures:
      - { major: "result.items.map(item, item.price)", currency: USD }
      - { major: "result.items.sum(item, item.price)", currency: USD }
      - { major: "result.payment_history.map(line, line.amount)", currency: USD }
      - major: "result.payment_history.sum(line, line.transaction_type == 'refund' ? -line.amount : line.amount)"
        currency: USD
      - { major: "result.payment_history.sum(line, line.transaction_type == 'refund' ? line.amount : 0)", currency: USD }
      - { major: result.exchange_price_difference, currency: USD }

  get_user_details|modify_user_address:
    figures:
      major: values(result.payment_methods).map(each, has(each.balance), each.balance)
      currency: USD

  cancel_pending_order|modify_pending_order_*:
    rules: [items-not-yet-modified, order-pending]

  "*_delivered_order_items":
    rules: [order-delivered]

  modify_pending_order_items|exchange_delivered_order_items:
    arguments:
      type: object
      required: [order_id, item_ids, new_item_ids, payment_method_id]
      properties:
        order_id: &order_id { description: "With its leading #.", type: string, maxLength: 64 }
        item_ids: &item_ids
          description: Items of the order. Repeat an id to mean several units.
          type: array
          minItems: 1
          maxItems: 50
          items: &id { type: string, maxLength: 64 }
        new_item_ids:
          description: What replaces each of them, in the same position.
          type: array
          maxItems: 50
          items: *id
        payment_method_id: { description: Pays or receives the price difference., type: string, maxLength: 64 }
    facts: [customer, new_items]
    rules:
      - items-in-order
      - one-new-item-each
      - new-items-exist
      - same-product
      - different-variant
      - new-items-available
      - own-payment-method
      - gift-card-covers-difference
    amount: { major: "max(0, -price_difference)", currency: USD } # only cheaper items send money out
    once_per: order.order_id
    approval:
      show:
        Order: order.order_id
        Items: "old_items.map(item, {'name': item.name, 'options': item.options})"
        New options: new_items.map(item, item.options)
        Price difference: money_major(price_difference, 'USD')
        Payment method: method.id

tools:
  find_user_id_by_email:
    description: Identify the customer by e-mail address. Do this, or the search by name, before anything else.
    arguments:
      type: object
      required: [email]
      properties:
        email: &text { type: string, maxLength: 254 }
    execute:
      get: /users
      query: { email: "{args.email}" }

  find_user_id_by_name_zip:
    description: Identify the customer by name and zip code, when no e-mail address is known.
    arguments:
      type: object
      required: [first_name, last_name, zip]
      properties: { first_name: *text, last_name: *text, zip: *text }
    execute:
      get: /users
      query: { first_name: "{args.first_name}", last_name: "{args.last_name}", zip: "{args.zip}" }

  get_user_details:
    description: Read the customer's profile, with their address, payment methods and order ids.
    effect: read
    arguments: { type: object, required: [user_id], properties: { user_id: *id } }
    execute: { get: "/users/{args.user_id}", owner: user_id }

  get_order_details:
    description: Read one of the customer's orders, with its status, items and payments.
    effect: read
    arguments: { type: object, required: [order_id], properties: { order_id: *order_id } }
    execute: { get: "/orders/{args.order_id}", owner: user_id }

  list_all_product_types:
    description: List every product's name and id.
    execute: { get: /products }

  get_product_details:
    description: Read a product and all its variants. Takes a product id, which is not an item id.
    arguments: { type: object, required: [product_id], properties: { product_id: *id } }
    execute: { get: "/products/{args.product_id}" }
    figures: { major: "values(result.variants).map(variant, variant.price)", currency: USD }

  get_item_details:
    description: Read one variant's options, price and availability.
    arguments: { type: object, required: [item_id], properties: { item_id: *id } }
    execute: { get: "/items/{args.item_id}" }
    figures: { major: result.price, currency: USD }

  calculate:
    description: Work out a sum with + - * / and brackets, to two decimals.
    effect: read
    scope: tenant
    arguments: { type: object, required: [expression], properties: { expression: { type: string, maxLength: 1000 } } }
    execute: { post: /calculate } # no `figures`: the agent could make a source of any number

  transfer_to_human_agents:
    description: Hand the conversation to a person, when no other tool can meet the request.
    effect: draft # it only asks for a person, so it needs nobody's approval
    scope: tenant
    arguments: { type: object, required: [summary], properties: { summary: { type: string, maxLength: 8000 } } }
    execute: { post: "/changes/{action.tool}" }
    reconcile: { backend: shop, get: "/receipts/{action.id}" }

  cancel_pending_order:
    description: Cancel a pending order and refund it the way it was paid.
    arguments:
      type: object
      required: [order_id, reason]
      properties: { order_id: *order_id, reason: *text }
    rules:
      - name: cancel-reason
        require: args.reason in ['no longer needed', 'ordered by mistake']
        message: The reason must be 'no longer needed' or 'ordered by mistake'.
    # The backend pays back every line of the history, so that is what the approver and the caps must see.
    amount: { major: "order.payment_history.sum(line, line.amount)", currency: USD }
    approval:
      show:
        Order: order.order_id
        Items: order.items.map(item, item.name)
        Reason: args.reason
        Refund to: order.payment_history.map(line, line.payment_method_id)

  modify_pending_order_address:
    description: Send a pending order to another address.
    arguments:
      type: object
      required: [order_id, address1, address2, city, state, country, zip]
      properties:
        { order_id: *order_id, address1: *text, address2: *text, city: *text, state: *text, country: *text, zip: *text }
    approval:
      show:
        Order: order.order_id
        New address: new_address

  modify_pending_order_payment:
    description: Charge a pending order to another payment method and refund the first.
    arguments:
      type: object
      required: [order_id, payment_method_id]
      properties: { order_id: *order_id, payment_method_id: *id }
    facts: [customer]
    rules:
      - own-payment-method
      - name: payment-not-yet-changed
        require: size(order.payment_history) == 1
        message: An order's payment method can be changed only once.
      - name: different-payment-method
        require: method.id != original_payment.payment_method_id
        message: The new payment method must differ from the one that paid for the order.
      - name: gift-card-covers-order
        require: "!is_gift_card || method.balance >= original_payment.amount"
        message: A gift card must cover the whole order. It holds {method.balance} USD of the {original_payment.amount} needed.
    amount: { major: original_payment.amount, currency: USD }
    once_per: order.order_id
    approval:
      show:
        Order: order.order_id
        Charge: method.id
        Refund to: original_payment.payment_method_id

  modify_pending_order_items:
    description: >-
      Replace items of a pending order with other variants. Collect all the changes first:
      afterwards the order can be neither changed nor cancelled.

  exchange_delivered_order_items:
    description: Exchange items of a delivered order for other variants. Collect all of them first.

  return_delivered_order_items:
    description: Return items of a delivered order for a refund. Collect all of them first.
    arguments:
      type: object
      required: [order_id, item_ids, payment_method_id]
      properties: { order_id: *order_id, item_ids: *item_ids, payment_method_id: *id }
    facts: [customer]
    rules:
      - items-in-order
      - own-payment-method
      - name: refund-destination
        require: is_gift_card || method.id == original_payment.payment_method_id
        message: A refund goes to the method that paid, {original_payment.payment_method_id}, or to one of the customer's gift cards.
    amount: { major: old_price, currency: USD }
    once_per: order.order_id
    approval:
      show:
        Order: order.order_id
        Items: old_items.map(item, item.name)
        Refund to: method.id

  modify_user_address:
    description: Change the customer's default address. Existing orders keep theirs.
    arguments:
      type: object
      required: [user_id, address1, address2, city, state, country, zip]
      properties: { user_id: *id, address1: *text, address2: *text, city: *text, state: *text, country: *text, zip: *text }
    facts:
      profile: { backend: shop, get: "/users/{args.user_id}", owner: user_id }
    resource: "['user', profile.user_id]"
    approval:
      show:
        Customer: profile.user_id
        New address: new_address
