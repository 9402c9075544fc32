# Conversations that the model sees before the real one. These calls never run.
- - user: "Order #5820 came broken. Please refund it."
  - tool: lookup_order
    arguments: {order_id: 5820}
    result: {order_id: 5820, total: 264.99}
  - tool: issue_refund
    arguments: {order_id: 5820, amount: 264.99}
    error: Order 5820 was already refunded.
  - assistant: Order 5820 was already refunded.

- - user: Can I get my money back for order 71?
  - tool: lookup_order
    arguments: {order_id: 71}
    result: {order_id: 71, total: 18.5}
  - tool: issue_refund
    arguments: {order_id: 71, amount: 18.5}
    result: I refunded $18.50 for order 71.
  - assistant: I refunded $18.50 for order 71.
