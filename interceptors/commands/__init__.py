"""The ;; commands, which the user types and the proxy answers. No model sees them."""
