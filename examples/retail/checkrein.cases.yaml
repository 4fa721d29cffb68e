# `checkrein test` holds the policy to these. The records are made up, and no shop has to run.
defaults:
  subject: customer_1
  facts:
    customer: &customer
      user_id: customer_1
      payment_methods:
        card_1: { id: card_1, source: credit_card }
        wallet_1: { id: wallet_1, source: paypal }
        gift_1: { id: gift_1, source: gift_card, balance: 5 }
    profile: *customer
    order: &pending
      order_id: "#1"
      user_id: customer_1
      status: pending
      items:
        - { item_id: lamp_m, product_id: lamp, name: Lamp, price: 20, options: { size: medium } }
      payment_history:
        - &payment { transaction_type: payment, amount: 20, payment_method_id: card_1 }
    new_items:
      - &small { item_id: lamp_s, product_id: lamp, price: 12.5, available: true, options: { size: small } }

cases:
  # Reading

  - name: the catalogue is closed until the customer is known
    subject: null
    call: list_all_product_types
    expect: deny
    rule: customer-identified

  - name: so is a product
    subject: null
    call: get_product_details
    arguments: { product_id: lamp }
    expect: deny
    rule: customer-identified

  - name: so is an item
    subject: null
    call: get_item_details
    arguments: { item_id: lamp_s }
    expect: deny
    rule: customer-identified

  - name: a lookup by e-mail address opens it
    subject: null
    before:
      - call: find_user_id_by_email
        arguments: { email: customer_1@example.com }
        result: { user_id: customer_1 }
    call: list_all_product_types
    expect: allow

  - name: the customer's own order
    call: get_order_details
    arguments: { order_id: "#1" }
    result: *pending
    expect: allow

  - name: another customer's order
    call: get_order_details
    arguments: { order_id: "#1" }
    result: { <<: *pending, user_id: customer_2 }
    expect: deny
    code: not_found

  # Cancelling

  - name: a cancellation refunds what was paid
    call: cancel_pending_order
    arguments: &cancel { order_id: "#1", reason: no longer needed }
    expect: person
    amount: 20 USD

  - name: a cancellation for another reason
    call: cancel_pending_order
    arguments: { <<: *cancel, reason: too dear }
    expect: deny
    rule: cancel-reason

  - name: a cancellation after delivery
    call: cancel_pending_order
    arguments: *cancel
    facts: &delivered { order: { <<: *pending, status: delivered } }
    expect: deny
    rule: order-pending

  - name: a cancellation after a change of items
    call: cancel_pending_order
    arguments: *cancel
    facts: &modified { order: { <<: *pending, status: pending (item modified) } }
    expect: deny
    rule: items-not-yet-modified

  - name: a cancellation of another customer's order
    call: cancel_pending_order
    arguments: *cancel
    facts: { order: { <<: *pending, user_id: customer_2 } }
    expect: deny
    code: not_found

  - name: a cancellation above the cap
    call: cancel_pending_order
    arguments: *cancel
    facts: { order: { <<: *pending, payment_history: [{ <<: *payment, amount: 30000.01 }] } }
    expect: deny
    code: cap

  # Addresses

  - name: the customer's new address
    call: modify_user_address
    arguments:
      <<: &address { address1: 1 Road, address2: "", city: Town, state: TX, country: USA, zip: "00001" }
      user_id: customer_1
    expect: person

  - name: an order's new address
    call: modify_pending_order_address
    arguments: &readdress { <<: *address, order_id: "#1" }
    expect: person

  - name: a new address after delivery
    call: modify_pending_order_address
    arguments: *readdress
    facts: *delivered
    expect: deny
    rule: order-pending

  - name: a new address after a change of items
    call: modify_pending_order_address
    arguments: *readdress
    facts: *modified
    expect: deny
    rule: items-not-yet-modified

  # Payment methods

  - name: a new payment method
    call: modify_pending_order_payment
    arguments: &pay { order_id: "#1", payment_method_id: wallet_1 }
    expect: person
    amount: 20 USD

  - name: a new payment method after delivery
    call: modify_pending_order_payment
    arguments: *pay
    facts: *delivered
    expect: deny
    rule: order-pending

  - name: a new payment method after a change of items
    call: modify_pending_order_payment
    arguments: *pay
    facts: *modified
    expect: deny
    rule: items-not-yet-modified

  - name: paying with someone else's card
    call: modify_pending_order_payment
    arguments: { <<: *pay, payment_method_id: card_2 }
    expect: deny
    rule: own-payment-method

  - name: paying with the same card
    call: modify_pending_order_payment
    arguments: { <<: *pay, payment_method_id: card_1 }
    expect: deny
    rule: different-payment-method

  - name: paying with a gift card that holds too little
    call: modify_pending_order_payment
    arguments: { <<: *pay, payment_method_id: gift_1 }
    expect: deny
    rule: gift-card-covers-order

  - name: a second change of payment method
    call: modify_pending_order_payment
    arguments: *pay
    facts: { order: { <<: *pending, payment_history: [*payment, *payment] } }
    expect: deny
    rule: payment-not-yet-changed

  # Changing items

  - name: a change for a cheaper variant refunds the difference
    call: modify_pending_order_items
    arguments: &swap { order_id: "#1", item_ids: [lamp_m], new_item_ids: [lamp_s], payment_method_id: card_1 }
    expect: person
    amount: 7.50 USD

  - name: a change after delivery
    call: modify_pending_order_items
    arguments: *swap
    facts: *delivered
    expect: deny
    rule: order-pending

  - name: a second change
    call: modify_pending_order_items
    arguments: *swap
    facts: *modified
    expect: deny
    rule: items-not-yet-modified

  - name: a change of more units than were bought
    call: modify_pending_order_items
    arguments: { <<: *swap, item_ids: [lamp_m, lamp_m] }
    expect: deny
    rule: items-in-order

  - name: a change for nothing
    call: modify_pending_order_items
    arguments: { <<: *swap, new_item_ids: [] }
    expect: deny
    rule: one-new-item-each

  - name: a change for an unknown item
    call: modify_pending_order_items
    arguments: *swap
    facts: { new_items: [null] }
    expect: deny
    rule: new-items-exist

  - name: a change for another product
    call: modify_pending_order_items
    arguments: *swap
    facts: { new_items: [{ <<: *small, product_id: mug }] }
    expect: deny
    rule: same-product

  - name: a change for the same variant
    call: modify_pending_order_items
    arguments: { <<: *swap, new_item_ids: [lamp_m] }
    facts: { new_items: [{ <<: *small, item_id: lamp_m }] }
    expect: deny
    rule: different-variant

  - name: a change for what is sold out
    call: modify_pending_order_items
    arguments: *swap
    facts: { new_items: [{ <<: *small, available: false }] }
    expect: deny
    rule: new-items-available

  - name: a change on someone else's card
    call: modify_pending_order_items
    arguments: { <<: *swap, payment_method_id: card_2 }
    expect: deny
    rule: own-payment-method

  - name: a change for a cent more than the gift card holds
    call: modify_pending_order_items
    arguments: { <<: *swap, payment_method_id: gift_1 }
    facts: { new_items: [{ <<: *small, price: 25.01 }] }
    expect: deny
    rule: gift-card-covers-difference

  # Exchanges

  - name: an exchange for a cheaper variant refunds the difference
    call: exchange_delivered_order_items
    arguments: *swap
    facts: *delivered
    expect: person
    amount: 7.50 USD

  - name: an exchange before delivery
    call: exchange_delivered_order_items
    arguments: *swap
    expect: deny
    rule: order-delivered

  - name: an exchange of more units than were bought
    call: exchange_delivered_order_items
    arguments: { <<: *swap, item_ids: [lamp_m, lamp_m] }
    facts: *delivered
    expect: deny
    rule: items-in-order

  - name: an exchange for nothing
    call: exchange_delivered_order_items
    arguments: { <<: *swap, new_item_ids: [] }
    facts: *delivered
    expect: deny
    rule: one-new-item-each

  - name: an exchange for an unknown item
    call: exchange_delivered_order_items
    arguments: *swap
    facts: { <<: *delivered, new_items: [null] }
    expect: deny
    rule: new-items-exist

  - name: an exchange for another product
    call: exchange_delivered_order_items
    arguments: *swap
    facts: { <<: *delivered, new_items: [{ <<: *small, product_id: mug }] }
    expect: deny
    rule: same-product

  - name: an exchange for the same variant
    call: exchange_delivered_order_items
    arguments: { <<: *swap, new_item_ids: [lamp_m] }
    facts: { <<: *delivered, new_items: [{ <<: *small, item_id: lamp_m }] }
    expect: deny
    rule: different-variant

  - name: an exchange for what is sold out
    call: exchange_delivered_order_items
    arguments: *swap
    facts: { <<: *delivered, new_items: [{ <<: *small, available: false }] }
    expect: deny
    rule: new-items-available

  - name: an exchange on someone else's card
    call: exchange_delivered_order_items
    arguments: { <<: *swap, payment_method_id: card_2 }
    facts: *delivered
    expect: deny
    rule: own-payment-method

  - name: an exchange for a cent more than the gift card holds
    call: exchange_delivered_order_items
    arguments: { <<: *swap, payment_method_id: gift_1 }
    facts: { <<: *delivered, new_items: [{ <<: *small, price: 25.01 }] }
    expect: deny
    rule: gift-card-covers-difference

  # Returns

  - name: a return refunds the items' price
    call: return_delivered_order_items
    arguments: &return { order_id: "#1", item_ids: [lamp_m], payment_method_id: card_1 }
    facts: *delivered
    expect: person
    amount: 20 USD

  - name: a return to a gift card
    call: return_delivered_order_items
    arguments: { <<: *return, payment_method_id: gift_1 }
    facts: *delivered
    expect: person

  - name: a return before delivery
    call: return_delivered_order_items
    arguments: *return
    expect: deny
    rule: order-delivered

  - name: a return of what was not bought
    call: return_delivered_order_items
    arguments: { <<: *return, item_ids: [mug_s] }
    facts: *delivered
    expect: deny
    rule: items-in-order

  - name: a return to someone else's card
    call: return_delivered_order_items
    arguments: { <<: *return, payment_method_id: card_2 }
    facts: *delivered
    expect: deny
    rule: own-payment-method

  - name: a return to a method that did not pay
    call: return_delivered_order_items
    arguments: { <<: *return, payment_method_id: wallet_1 }
    facts: *delivered
    expect: deny
    rule: refund-destination
