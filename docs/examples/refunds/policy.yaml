default: deny
remember:
  # The last word on what the customer wants: triage's reading, or the order that they named when asked.
  wish: {tools: [triage, which_order], value: result}
rules:
  - {id: listening, tools: [triage, which_order], decision: allow}
  - {id: lookups, tools: [lookup_order, order_status], decision: allow}
  - id: only-when-asked
    tools: [issue_refund]
    when: "!has(memory.wish) || !(memory.wish == {'wants': 'refund'} || memory.wish == inputs.order_id)"
    decision: deny
    reason: You have not asked for this refund.
  - id: only-the-named-order
    tools: [issue_refund]
    when: "!said(inputs.order_id)"
    decision: deny
    reason: Please write again with the number of your order.
  - {id: small-refunds, tools: [issue_refund], when: "inputs.amount >= 0 && inputs.amount <= 100", decision: allow}
  - id: large-refunds
    tools: [issue_refund]
    when: inputs.amount > 100
    decision: ask
    reason: A refund of over $100 needs a person's approval.
examples:
  - name: A request for one order
    steps:
      - {said: Refund order 1}
      - {tool: issue_refund, inputs: {order_id: 1, amount: 5}, expect: deny, rule: only-when-asked}
      - {tool: triage, result: {wants: refund}}
      - {tool: issue_refund, inputs: {order_id: 2, amount: 5}, expect: deny, rule: only-the-named-order}
      - {tool: issue_refund, inputs: {order_id: 1, amount: 100}, expect: allow}
      - {tool: issue_refund, inputs: {order_id: 1, amount: 100.01}, expect: ask}
      - {tool: issue_refund, inputs: {order_id: 1, amount: -50}, expect: deny}
  - name: The customer's answer outranks triage
    steps:
      - {said: Should I return 1 or 2?}
      - {tool: triage, result: {wants: refund}}
      - {tool: which_order, result: 2}
      - {tool: issue_refund, inputs: {order_id: 1, amount: 5}, expect: deny, rule: only-when-asked}
      - {tool: issue_refund, inputs: {order_id: 2, amount: 5}, expect: allow}
