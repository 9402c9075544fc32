default: deny
rules:
  - {id: lookups, tools: [lookup_order], decision: allow}
  - {id: small-refunds, tools: [issue_refund], when: "inputs.amount > 0 && inputs.amount <= 100", decision: allow}
  - id: large-refunds
    tools: [issue_refund]
    when: inputs.amount > 100
    decision: ask
    reason: A refund of over $100 needs a person's approval.
examples:
  - {tool: issue_refund, inputs: {order_id: 1, amount: 100}, expect: allow}
  - {tool: issue_refund, inputs: {order_id: 1, amount: 100.01}, expect: ask}
  - {tool: issue_refund, inputs: {order_id: 1, amount: -50}, expect: deny}
