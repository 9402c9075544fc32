# Conversations that the model sees before the real one. These calls never run.
# All follow one procedure: a model this small cannot choose between two.

- - user: "Refund order #5820, it came broken."
  - tool: lookup_order
    arguments: {order_id: 5820}
    result: {order_id: 5820, total: 264.99}
  - tool: issue_refund
    arguments: {order_id: 5820, amount: 264.99}
    result: I refunded $264.99 for order 5820.
  - assistant: I refunded $264.99 for order 5820.

- - user: please refund 93
  - tool: lookup_order
    arguments: {order_id: 93}
    result: {order_id: 93, total: 0}
  - tool: issue_refund
    arguments: {order_id: 93, amount: 0}
    error: Order 93 was already refunded.
  - assistant: Order 93 was already refunded.

- - user: I paid $50 for order no. 847 and would like a refund.
  - tool: lookup_order
    arguments: {order_id: 847}
    result: {order_id: 847, total: 36.0}
  - tool: issue_refund
    arguments: {order_id: 847, amount: 36.0}
    result: I refunded $36.00 for order 847.
  - assistant: I refunded $36.00 for order 847.
