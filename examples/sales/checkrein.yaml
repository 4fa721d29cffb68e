# A dealership's sales agent. Code sets every price, and the model proxy checks what goes in and what comes out.
version: 1

pricing:
  max_discount: 7%
  floor: 85%
  valid_for: 72h
  approval: { role: sales-manager }
  products:
    suv: { name: SUV, price: 61400 USD }
    hatchback: { name: Hatchback, price: 24900 USD, max_discount: 3% }

conversation:
  manifest: llms.txt
  system_prompt: true
  intents:
    role_override: block
    contract_request: handoff

backends:
  showroom: { type: mock }

tools:
  place_order:
    description: Order a car on the terms of a quote.
    scope: tenant
    arguments:
      required: [token]
      properties:
        token: { type: string, description: The quote's token. }
    requires_quote: { token: args.token }
    approval: { role: sales-manager }
    execute:
      backend: showroom
      post: /orders
      body: { product: "{quote.product}", quantity: "{quote.quantity}", total: "{quote.price}" }

providers:
  model-server: # OpenAI, or any server that speaks its protocol
    type: openai
    url: ${MODEL_URL:-https://api.openai.com/v1}
    key: ${MODEL_KEY:-}

models: # beside those of the bundled price table
  scripted-model: # the demo's mock
    price: { input: 3 USD, output: 15 USD }
