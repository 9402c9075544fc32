"""The approvals inbox: a page on which people decide the actions that wait for them."""
