# `checkrein test` holds the policy to these. "{quote.token}" is the token of the latest quote under `before`.
defaults:
  subject: customer-1

cases:
  - name: the largest discount that needs nobody
    call: quote
    arguments: { product: suv, discount_pct: 7 }
    expect: allow

  - name: a larger discount waits for the manager
    call: quote
    arguments: { product: suv, discount_pct: 8 }
    expect: person
    rule: within-authority

  - name: the hatchback has a lower bound of its own
    call: quote
    arguments: { product: hatchback, discount_pct: 4 }
    expect: person

  - name: a car that is not on sale
    call: quote
    arguments: { product: limousine }
    expect: deny
    code: invalid_arguments

  - name: an order on a quote waits for the manager
    before:
      - call: quote
        arguments: { product: suv, discount_pct: 5 }
    call: place_order
    arguments: { token: "{quote.token}" }
    expect: person

  - name: an order on a made-up token
    call: place_order
    arguments: { token: one-dollar }
    expect: deny
